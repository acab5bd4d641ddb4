"""Corners of inference, gradients, executors and scopes that old programs lean on."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from cases.image_files import png, write_records
from differential import Cases, given, normal

cases = Cases()

cases.operator("_backward_gather_nd", normal(3), given([[1, 1, 0]]), shape=(3,), grad=False)
cases.operator("Dropout", normal(3), p=1.0)
cases.operator("relu", given([np.nan, 1, -1]))


def gradients(mx, function, x, head):
    x.attach_grad()
    with mx.autograd.record():
        y = function(x)
    y.backward(mx.nd.array(head, dtype=y.dtype))
    return y, x.grad


@cases.each(old=["float32", "int32", "uint8"], new=["float16", "int32"])
def cast__gradient(mx, random, old, new):
    return gradients(mx, lambda x: mx.nd.cast(x, new), mx.nd.array([1, 2], dtype=old), [2, 3])


@cases.each()
def scatter_nd__whole_numbers(mx, random):
    x, places = mx.nd.array([1, 2], dtype="int32"), mx.nd.array([[1, 0], [0, 1]])
    return gradients(mx, lambda x: mx.nd.scatter_nd(x, places, shape=(2, 2)), x, [[1, 2], [3, 4]])


@cases.each(mode=["training", "always"], is_train=[False, True])
def Dropout__in_an_executor(mx, random, mode, is_train):
    executor = mx.sym.Dropout(mx.sym.var("x"), p=0.5, mode=mode).simple_bind(mx.cpu(), x=(200,))
    (result,) = executor.forward(is_train, x=mx.nd.ones(200))
    executor.backward(mx.nd.ones(200), is_train=is_train)
    return result.min(), (executor.grad_arrays[0] == result).min()


@cases.each()
def Executor__reshape_shares_memory(mx, random):
    old = mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=4).simple_bind(
        mx.cpu(), x=(5, 4), grad_req="null"
    )
    for array in old.arg_arrays:
        array[:] = 1
    old.reshape(x=(3, 4)).forward()
    return old.outputs[0][:3]


GRAPHS = {
    "dense": lambda sym, x: sym.FullyConnected(x, num_hidden=7, flatten=False),
    "convolution": lambda sym, x: sym.Convolution(x, kernel=(3, 3), num_filter=2),
    "later_sum": lambda sym, x: x.relu() + sym.var("y", shape=(4, 0, 6, 5)),
    "joined": lambda sym, x: sym.concat(x, sym.var("y", shape=(4, 2, 6, 5)), dim=1),
}


@cases.each(graph=GRAPHS, shape=[(0, 3, 6, 5), (4, 3, 0, 5)])
def Symbol__sizes_given_as_0(mx, random, graph, shape):
    return GRAPHS[graph](mx.sym, mx.sym.var("x", shape=shape)).infer_shape_partial()


@cases.each(momentum=[0, 0.9], stype=["default", "csr"])
def SGD__csr(mx, random, momentum, stype):
    weight, optimizer = (
        mx.nd.ones((2, 2)).tostype(stype),
        mx.optimizer.SGD(momentum, learning_rate=0.5, wd=0.1),
    )
    state = optimizer.create_state(0, weight)
    for _ in range(2):
        optimizer.update(0, weight, mx.nd.array([[0, 1], [0, 0]]).tostype("csr"), state)
    return weight


@cases.each()
def KVStore__shared_row_ids(mx, random):
    store, outs = mx.kv.create(), [mx.nd.zeros((4, 2)).tostype("row_sparse") for _ in range(2)]
    store.init("e", mx.nd.ones((4, 2)).tostype("row_sparse"))
    store.row_sparse_pull("e", out=outs, row_ids=mx.nd.array([1, 1, 3]))
    return outs


@cases.each()
def Constant__dumps(mx, random):
    return [mx.init.Constant(value).dumps() for value in (3, mx.nd.array([1, 2]), np.ones((1, 1)))]


@cases.each()
def Block__save_and_load(mx, random):
    def make():
        net = mx.gluon.nn.HybridSequential()
        net.add(mx.gluon.nn.Dense(2), mx.gluon.nn.Dense(1))
        return net

    old, new, x = make(), make(), mx.nd.ones((1, 2))
    old.initialize("ones")
    old.hybridize()
    old(x)
    with tempfile.TemporaryDirectory() as folder:
        old.save(f"{folder}/net")
        new.load(f"{folder}/net")
    return new(x), new[0].name == old[0].name


@cases.each(name=["softmax", "SoftmaxActivation"])
def Executor__names_seen_by_monitors(mx, random, name):
    executor, seen = (
        getattr(mx.sym, name)(mx.sym.var("data"), name="op").simple_bind(mx.cpu(), data=(1, 3)),
        [],
    )
    executor.set_monitor_callback(lambda name, handle: seen.append(mx.base.py_str(name)), monitor_all=True)
    executor.forward()[0].wait_to_read()
    return seen


@cases.each()
def AttrScope__in_another_thread(mx, random):
    def look():
        return mx.sym.var("a").attr("x"), str(mx.current_context())

    with mx.AttrScope(x="1"), mx.cpu(3), ThreadPoolExecutor(1) as other:
        return look(), other.submit(look).result()


@cases.each(hybrid=[False, True])
def get_symbol(mx, random, hybrid):
    net, x = mx.gluon.nn.Dense(1), mx.nd.ones((1, 2))
    net.initialize()
    net.hybridize(hybrid)
    with mx.autograd.record():
        graph = mx.autograd.get_symbol(mx.nd.relu(net(x)) + 1)
    return [node["op"] for node in json.loads(graph.tojson())["nodes"]], len(graph.list_arguments())


@cases.each(kind=["NumpyOp", "NDArrayOp"])
def PythonOp(mx, random, kind):
    return [
        getattr(getattr(mx.operator, kind)(), name)()
        for name in ("list_arguments", "list_outputs", "need_top_grad")
    ]


# One snapshot, since MXNet adds each mean gradient to the one before.
@cases.each(update_freq=[3], rows=[8, 7], looseness=10)
def SVRGModule(mx, random, update_freq, rows):
    module_class = __import__(f"{mx.__name__}.contrib.svrg_optimization.svrg_module", fromlist="_").SVRGModule
    graph = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="fc")
    module = module_class(mx.sym.LinearRegressionOutput(graph, name="softmax"), update_freq=update_freq)
    data = mx.io.NDArrayIter(random.randn(rows, 3), random.randn(rows), 4)
    module.fit(
        data,
        eval_metric="mse",
        initializer=mx.init.One(),
        num_epoch=3,
        optimizer_params={"learning_rate": 0.1},
    )
    return dict(sorted(module.get_params()[0].items()))


@cases.each(
    {},
    {"resize_mode": "fit"},
    {"resize_mode": "shrink", "data_shape": (3, 16, 16)},
    {"resize_mode": "fit", "data_shape": (3, 16, 16), "mean_r": 10, "std_r": 2, "scale": 0.5},
    {"label_pad_width": 15, "label_pad_value": -2, "rand_mirror_prob": 1},
    {"label_pad_width": 5},
    {"resize": 4},
)
def ImageDetRecordIter(mx, random, **options):
    labels = [
        [2, 5, 1, 0.1, 0.2, 0.5, 0.7],
        [2, 5, 0, 0, 0, 1, 1, 2, 0.5, 0.5, 1, 1],
        [3, 6, 9, 1, 0, 0.2, 0.5, 1, 4],
    ]
    stem = write_records(
        mx, [png(random.randint(256, size=(6, 12, 3)).astype("uint8")) for _ in labels], labels.__getitem__
    )
    reader = mx.io.ImageDetRecordIter(
        path_imgrec=f"{stem}.rec", **{"data_shape": (3, 8, 8), "batch_size": 2} | options
    )
    return [(batch.pad, batch.label[0].asnumpy(), batch.data[0].asnumpy()[:, 0]) for batch in reader]
