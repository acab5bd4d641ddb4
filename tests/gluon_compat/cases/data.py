import importlib
from collections import OrderedDict

import numpy as np

from differential import Cases

cases = Cases()


def items(dataset):
    return [dataset[index] for index in range(len(dataset))]


def numbers(mx, count=10):
    return mx.gluon.data.SimpleDataset(list(range(count)))


def columns(mx):
    return {
        "float64": np.arange(10.0).reshape(5, 2),
        "int64": np.arange(5),
        "bool": np.arange(5) > 2,
        "fortran": np.asfortranarray(np.arange(30, dtype="float32").reshape(5, 3, 2)),
        "matrix": mx.nd.arange(10).reshape(5, 2).astype("uint8"),
        "vector": mx.nd.arange(5),
        "elsewhere": mx.nd.ones((5, 1), mx.cpu(1)),
        "list": [0.5, 1, 2, 3, 4],
        "nested": [(index, (1.5, [index, 1])) for index in range(5)],
        "dataset": numbers(mx, 5).transform(float),
    }


@cases.each(names=[["vector"], ["matrix", "vector", "list"], ["float64", "int64"], []])
def ArrayDataset(mx, random, names):
    dataset = mx.gluon.data.ArrayDataset(*map(columns(mx).get, names))
    return items(dataset), dataset[1:3], dataset[-1], type(dataset[0]).__name__


@cases.each()
def ArrayDataset__of_unlike_lengths(mx, random):
    return mx.gluon.data.ArrayDataset([1], [1, 2])


@cases.each(
    *({"method": "take", "arguments": [count]} for count in (None, 0, 3, 30, -1)),
    *({"method": "shard", "arguments": pair} for pair in ([3, 0], [3, 2], [20, 15], [3, 3], [0, 0], [3, -1])),
    {"method": "filter", "arguments": [bool]},
    {"method": "sample", "arguments": [[1, 2]]},
    {"method": "transform", "arguments": [str]},
    {"method": "transform_first", "arguments": [str, False]},
)
def SimpleDataset(mx, random, method, arguments):
    return items(getattr(numbers(mx), method)(*arguments))


@cases.each(lazy=[True, False])
def Dataset__transforms(mx, random, lazy):
    calls = []
    dataset = mx.gluon.data.ArrayDataset([1, 2], [3, 4], [5, 6])
    summed = dataset.transform(lambda a, b, c: calls.append(a) or (a + b, c), lazy)
    return (
        list(calls),
        items(summed.transform_first(str, lazy)),
        items(dataset.filter(lambda row: row[1] > 3)),
    )


@cases.each()
def Dataset__sample(mx, random):
    sampled = numbers(mx).sample(mx.gluon.data.RandomSampler(6))
    return items(sampled), items(sampled)


@cases.each(subject=["Dataset", "Sampler"])
def abstract(mx, random, subject):
    return len(getattr(mx.gluon.data, subject)())


def epochs(source, count=3):
    return [[len(source), list(iter(source))] for _ in range(count)]


@cases.each()
def SequentialSampler(mx, random):
    return epochs(mx.gluon.data.SequentialSampler(3, 2), 1)


@cases.each()
def RandomSampler(mx, random):
    np.random.seed(5)
    np.random.rand(3)
    return epochs(mx.gluon.data.RandomSampler(7)), np.random.rand()


@cases.each()
def FilterSampler(mx, random):
    return epochs(mx.gluon.data.FilterSampler(lambda number: number % 3, numbers(mx)), 1)


@cases.each(last_batch=["keep", "discard", "rollover", "other"], length=[2, 6, 7])
def BatchSampler(mx, random, last_batch, length):
    return epochs(mx.gluon.data.BatchSampler(mx.gluon.data.SequentialSampler(length), 3, last_batch), 4)


@cases.each(interval=[1, 3, 8], rollover=[True, False])
def IntervalSampler(mx, random, interval, rollover):
    return list(iter(mx.gluon.contrib.data.IntervalSampler(7, interval, rollover)))


@cases.each(subject=["default_batchify_fn", "default_mp_batchify_fn"])
def batchify(mx, random, subject):
    function = getattr(mx.gluon.data.dataloader, subject)
    return [function(items(column)) for name, column in columns(mx).items() if name != "elsewhere"]


@cases.each(settings=[{}, {"num_workers": 2}, {"num_workers": 2, "thread_pool": True}, {"pin_memory": True}])
def DataLoader__of_each_kind(mx, random, settings):
    data, sources = mx.gluon.data, columns(mx)
    if settings:
        del sources["elsewhere"]
    whole = data.ArrayDataset(*sources.values(), data.SimpleDataset(sources["vector"]))
    return list(iter(data.DataLoader(whole, 3, **settings)))


@cases.each(
    {"batch_size": 4},
    {"batch_size": 4, "shuffle": True},
    {"batch_size": 4, "last_batch": "discard"},
    {"batch_size": 4, "last_batch": "rollover", "shuffle": True},
    {"batch_size": 2, "sampler": [3, -1, 4]},
    {"batch_sampler": [[1, 2], [0]]},
    {"batch_size": 4, "batchify_fn": sum},
    {"batch_size": 4, "prefetch": 0},
    {"batch_size": 4, "auto_reload": True, "shuffle": True},
    {"batch_size": 4, "pin_memory": True, "pin_device_id": 1},
    {},
    {"batch_size": 2, "timeout": 0},
    {"batch_size": 2, "sampler": [1], "shuffle": True},
    {"batch_size": 2, "batch_sampler": [[1]]},
    {"batch_sampler": [[1]], "last_batch": "keep"},
    num_workers=[0, 1],
)
def DataLoader(mx, random, **settings):
    return epochs(mx.gluon.data.DataLoader(numbers(mx), **settings), 2)


@cases.each(step=["ToTensor", "Compose", "CenterCrop"])
def DataLoader__of_images(mx, random, step):
    transforms = mx.gluon.data.vision.transforms
    steps = {"ToTensor": transforms.ToTensor(), "CenterCrop": transforms.CenterCrop(2)}
    steps["Compose"] = transforms.Compose(
        [transforms.Resize(2), steps["ToTensor"], transforms.Normalize(1, 2)]
    )
    images = mx.nd.array(random.randint(0, 256, (5, 3, 4, 3)), dtype="uint8")
    dataset = mx.gluon.data.ArrayDataset(images, np.arange(5)).transform_first(steps[step]).shard(2, 0)
    return list(iter(mx.gluon.data.DataLoader(dataset, 2)))


@cases.each()
def DataDesc(mx, random):
    describe = mx.io.DataDesc
    made = [
        describe("a", (1, 2)),
        describe("a", (1,), "int32", "NT"),
        *describe.get_list([("b", (3,))], None),
    ]
    made += describe.get_list([("b", (3,))], [("b", "uint8")])
    return made, list(map(repr, made)), [describe.get_batch_axis(layout) for layout in (None, "TN", "C")]


@cases.each(labels=[None, 0, 2, "bare"])
def DataBatch(mx, random, labels):
    array = mx.nd.ones((2, 3))
    batch = mx.io.DataBatch(
        [array], array if labels == "bare" else (labels and [array] * labels) or None, pad=1
    )
    return str(batch), sorted(vars(batch))


@cases.each()
def DataIter(mx, random):
    class Countdown(mx.io.DataIter):
        left = 3

        def iter_next(self):
            self.left -= 1
            return self.left > 0

        def getdata(self):
            return [self.left]

    return [vars(batch) for batch in Countdown(2)], list(mx.io.DataIter())


def passes(iterator, count=3, reset="reset"):
    seen = []
    for _ in range(count):
        seen.append([[batch.data, batch.label, batch.pad, batch.index] for batch in iterator])
        getattr(iterator, reset)()
    return seen, repr(iterator.provide_data), repr(iterator.provide_label), iterator.batch_size


def counting(mx, length=5, batch_size=2, **settings):
    return mx.io.NDArrayIter(np.arange(length), -np.arange(length), batch_size, **settings)


@cases.each(last_batch_handle=["pad", "discard", "roll_over"], shuffle=[False, True], length=[6, 7, 8])
def NDArrayIter(mx, random, **settings):
    return passes(counting(mx, batch_size=3, **settings), 4)


@cases.each(last_batch_handle=["pad", "discard"])
def NDArrayIter__shorter_than_a_batch(mx, random, **settings):
    return passes(counting(mx, 2, 5, **settings), 1)


@cases.each()
def NDArrayIter__hard_reset(mx, random):
    return passes(counting(mx, 7, 3, last_batch_handle="roll_over"), 2, "hard_reset")


@cases.each(
    kind=["dict", "ordered", "list", "long_list", "int32", "tuple", "none", "empty", "text"],
    shuffle=[False, True],
)
def NDArrayIter__sources(mx, random, kind, shuffle):
    matrix, vector = random.rand(3, 2), mx.nd.array([1, 2, 3], mx.cpu(1), "int32")
    sources = {
        "dict": {"b": matrix, "a": vector},
        "ordered": OrderedDict(b=matrix, a=matrix * 2),
        "list": [matrix, [4, 5, 6]],
        "long_list": [np.full(3, index) for index in range(11)],
        "int32": vector,
        "tuple": (matrix,),
        "none": None,
        "empty": [],
        "text": {"a": "b"},
    }
    return passes(
        mx.io.NDArrayIter(sources[kind], sources[kind], 2, shuffle, data_name="x", label_name="y"), 1
    )


@cases.each(last_batch_handle=["pad", "discard"], shuffle=[False, True])
def NDArrayIter__csr(mx, random, **settings):
    iterator = mx.io.NDArrayIter(mx.nd.array(np.eye(5)).tostype("csr"), np.arange(5), 2, **settings)
    return [[batch.data[0].asnumpy(), batch.label] for batch in iterator]


@cases.each()
def NDArrayIter__time_major(mx, random):
    return passes(mx.io.NDArrayIter(random.rand(4, 4, 2), random.rand(4, 4), 2, layout="TNC"), 1)


@cases.each(steps=[0, 1, 4])
def NDArrayIter__by_hand(mx, random, steps):
    iterator = counting(mx)
    return (
        [iterator.iter_next() for _ in range(steps)],
        iterator.getdata(),
        iterator.getpad(),
        iterator.cursor,
    )


@cases.each(size=[2, 4], reset_internal=[True, False])
def ResizeIter(mx, random, **settings):
    return passes(mx.io.ResizeIter(counting(mx), **settings), 2)


@cases.each(count=[1, 2])
def PrefetchingIter(mx, random, count):
    if count == 1:
        return passes(mx.io.PrefetchingIter(counting(mx)), 2)
    names = [{"data": "a"}, {"data": "b"}], [{"softmax_label": "c"}, {"softmax_label": "d"}]
    return passes(mx.io.PrefetchingIter([counting(mx), counting(mx)], *names), 2)


@cases.each({"length": 5, "dtype": "float32"}, {"length": 4, "dtype": "float16"})
def DataLoaderIter(mx, random, length, dtype):
    loader = mx.gluon.data.DataLoader(
        mx.gluon.data.ArrayDataset(random.rand(length, 2), np.arange(length)), 2
    )
    iterator = importlib.import_module(f"{mx.__name__}.contrib.io").DataLoaderIter(loader, "x", dtype=dtype)
    # MXNet leaves whatever was in memory in the padding.
    seen = [[array[: 2 - batch.pad] for array in batch.data + batch.label] for batch in iterator]
    return seen, repr(iterator.provide_data), repr(iterator.provide_label)
