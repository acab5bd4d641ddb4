import collections
import importlib
import struct
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from differential import Cases, summary

cases = Cases()


@contextmanager
def files(*contents):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(index)) for index in range(len(contents))]
        for path, content in zip(paths, contents):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        yield [str(path) for path in paths]


def table(values):
    return "".join(",".join(map(str, row)) + "\n" for row in values.tolist())


def sparse_lines(random, count, width):
    rows = (random.randn(count, width) * (random.rand(count, width) < 0.4)).round(3).tolist()
    return "".join(
        " ".join([str(label), *(f"{index}:{value}" for index, value in enumerate(row) if value)]) + "\n"
        for label, row in enumerate(rows)
    )


def epochs(mx, iterator, count=3):
    seen = [str(iterator.provide_data), str(iterator.provide_label), iterator.batch_size]
    seen.append(summary(mx, iterator.getdata()))  # at once, as MXNet uses its buffers again
    for epoch in range(count):
        if epoch:
            iterator.reset()
        seen.append([summary(mx, [batch.data, batch.label, batch.pad, batch.index]) for batch in iterator])
    return seen


@cases.each(batch_size=[1, 2, 4, 7], round_batch=[True, False])
def CSVIter(mx, random, **options):
    with files(table(random.randn(7, 4).round(4)), table(random.randint(0, 9, (7, 1)))) as (data, label):
        return epochs(mx, mx.io.CSVIter(data_csv=data, data_shape=(2, 2), label_csv=label, **options))


@cases.each(
    {"dtype": "int32"},
    {"dtype": "int64"},
    {"dtype": "complex"},
    {"data_shape": 2, "data_name": "x", "label_name": "y", "shuffle": True, "prefetch_buffer": 2},
    {"data_shape": "(2,)", "batch_size": "3", "round_batch": 0},
    {"data_shape": (3,)},
    {"label_shape": (3,)},
    *({"labels": (5, 2), "label_shape": shape} for shape in [(2,), (2, 1), (1,)]),
    *({"labels": (5, 1), "label_shape": shape} for shape in [(), (1, 1)]),
    {"labels": (3, 1)},
    {"labels": (8, 1)},
    {"data_csv": "no-such-file"},
)
def CSVIter__arguments(mx, random, labels=None, **options):
    values = table(random.randint(0, 9, labels or (1, 1)))
    with files("1,2.75\n16777217,4\n-3,5\n6,7\n8,9\n", values) as (data, label):
        given = {
            "data_csv": data,
            "data_shape": (2,),
            "batch_size": 2,
            "label_csv": label if labels else "NULL",
        }
        return epochs(mx, mx.io.CSVIter(**given | options), 1)


@cases.each()
def CSVIter__by_hand(mx, random):
    with files("1,2\n3,4\n", "5,6\n") as paths:
        iterator = mx.io.CSVIter(data_csv=";".join(paths), data_shape=(2,), batch_size=1)
        iterator.reset()
        seen = []
        while iterator.iter_next():
            parts = iterator.getdata(), iterator.getlabel(), iterator.getpad(), iterator.getindex()
            seen.append(summary(mx, parts))
        return seen


@cases.each(
    *({"batch_size": size} for size in (1, 3, 7)),
    {"label_shape": (3,), "has_labels": True},
    {"label_shape": (1,), "has_labels": True},
    {"label_shape": (3,)},
    {"data_shape": (5, 1)},
)
def LibSVMIter(mx, random, has_labels=False, **options):
    with files(sparse_lines(random, 7, 5), sparse_lines(random, 7, 3)) as (data, label):
        given = {"data_shape": (5,), "batch_size": 2, "label_libsvm": label if has_labels else "NULL"}
        return epochs(mx, mx.io.LibSVMIter(data_libsvm=data, **given | options))


@cases.each(num_parts=[2, 3, 7])
def LibSVMIter__parts(mx, random, num_parts):
    with files(sparse_lines(random, 200, 3)) as (data,):
        options = {"data_libsvm": data, "data_shape": (3,), "batch_size": 1, "num_parts": num_parts}
        return [
            [int(batch.label[0].asscalar()) for batch in mx.io.LibSVMIter(part_index=part, **options)]
            for part in range(num_parts)
        ]


def idx(values):
    return (
        struct.pack(f">{1 + values.ndim}i", 2048 + values.ndim, *values.shape) + values.astype("u1").tobytes()
    )


@cases.each(
    {},
    {"flat": True, "seed": 3, "input_shape": (6,)},
    {"shuffle": False},
    {"num_parts": 2, "part_index": 1},
    {"num_parts": 3, "part_index": 0, "shuffle": False},
)
def MNISTIter(mx, random, **options):
    with files(idx(random.randint(0, 256, (11, 2, 3))), idx(np.arange(11))) as (image, label):
        return epochs(mx, mx.io.MNISTIter(image=image, label=label, batch_size=3, silent=True, **options), 2)


@cases.each(count=[10000, 60000, 70001])
def MNISTIter__order(mx, random, count):
    with files(idx(np.zeros((count, 1, 1))), idx(np.arange(count) % 251)) as (image, label):
        return mx.io.MNISTIter(image=image, label=label, batch_size=30, silent=True).next().label[0].copy()


def text(mx):
    return mx.contrib.text


WORDS = collections.Counter({"b": 2, "a": 2, "c": 1, "d": 3, "<pad>": 1, "<unk>": 4})


def described(vocabulary):
    names = "idx_to_token token_to_idx unknown_token reserved_tokens vec_len idx_to_vec"
    return len(vocabulary), [getattr(vocabulary, name, None) for name in names.split()]


@cases.each(
    {},
    {"counter": None},
    {"counter": {"a": 1}},
    {"most_freq_count": 2, "reserved_tokens": ["a", "<s>"]},
    {"most_freq_count": 0},
    {"min_freq": 2, "unknown_token": "?"},
    {"min_freq": 0},
    {"reserved_tokens": ["<unk>"]},
    {"reserved_tokens": ["a", "a"]},
)
def Vocabulary(mx, random, **options):
    vocabulary = text(mx).vocab.Vocabulary(**{"counter": WORDS} | options)
    return described(vocabulary), vocabulary.to_indices("a"), vocabulary.to_indices(["d", "other"])


@cases.each(indices=[1, [2, -1], [], 99, [1.0]])
def Vocabulary__to_tokens(mx, random, indices):
    return text(mx).vocab.Vocabulary(WORDS).to_tokens(indices)


@cases.each({}, {"to_lower": True}, {"token_delim": "[,;]", "seq_delim": "<s>"})
def count_tokens_from_str(mx, random, **options):
    source, count = " A a,b;  c \n a<s>B\tb", text(mx).utils.count_tokens_from_str
    return count(source, **options), count(source, counter_to_update=collections.Counter("aq"), **options)


VECTORS = "a 1 2\nb 3 4 \na 5 6\nz 7 8\n"


@cases.each(
    content=[VECTORS, "2 2\na 1 2\n<unk> 9 9\n", "a 1 2\nb 1 2 3\n", "a 1 2\nb\n", "a 1 x\n"],
    is_restricted=[False, True],
)
def CustomEmbedding(mx, random, content, is_restricted):
    vocabulary = text(mx).vocab.Vocabulary(WORDS, reserved_tokens=["<pad>"]) if is_restricted else None
    with files(content.replace(" ", "\t")) as (path,):
        vectors = text(mx).embedding.CustomEmbedding(path, "\t", "utf8", mx.nd.ones, vocabulary)
    find = vectors.get_vecs_by_tokens
    return described(vectors), find("A"), find("A", True), find(["b", "other", "a"])


@cases.each(tokens=["a", ["a"], ["z", "<unk>"], "other"], shape=[(2,), (1, 2), (2, 2)])
def CustomEmbedding__update(mx, random, tokens, shape):
    with files(VECTORS) as (path,):
        vectors = text(mx).embedding.CustomEmbedding(path)
    vectors.update_token_vectors(tokens, mx.nd.array(random.randn(*shape)))
    return vectors.idx_to_vec


@cases.each(count=[1, 2])
def CompositeEmbedding(mx, random, count):
    embedding = text(mx).embedding
    with files(VECTORS, "d 1 2 3\n? 4 5 6\n") as paths:
        sources = [embedding.CustomEmbedding(path, unknown_token="?") for path in paths]
    vocabulary = text(mx).vocab.Vocabulary(WORDS)
    return described(embedding.CompositeEmbedding(vocabulary, sources if count > 1 else sources[0]))


@cases.each(name=["glove", "fasttext", "other"])
def get_pretrained_file_names(mx, random, name):
    return text(mx).embedding.get_pretrained_file_names(name)


@cases.each(argnum=[None, 1, [1, 0]])
def grad_and_loss(mx, random, argnum):
    autograd = importlib.import_module(f"{mx.__name__}.contrib.autograd")
    x, y = mx.nd.array([1, 2]), mx.nd.array([3, 5])
    both = autograd.grad_and_loss(lambda a, b: a * a * b, argnum)(x, y)
    return both, autograd.grad(lambda a, b: [a + b, a * b], argnum)(x.copy(), y.copy())


@cases.each()
def train_section(mx, random):
    x, gradient = mx.nd.array([1, 2]), mx.nd.zeros(2)
    mx.contrib.autograd.mark_variables([x], [gradient])
    with mx.contrib.autograd.train_section():
        y = x * x
        with mx.contrib.autograd.test_section():
            states = [mx.autograd.is_training(), mx.autograd.is_recording()]
        states += [mx.autograd.is_training(), mx.autograd.is_recording()]
    mx.contrib.autograd.backward([y], [x + 1])
    return states, gradient
