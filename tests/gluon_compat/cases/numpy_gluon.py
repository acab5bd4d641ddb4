"""Gluon under npx.set_np()."""

import os
import tempfile
import threading

import numpy as onp

from differential import Cases, summary

cases = Cases()


def in_numpy_mode(function):
    def run(mx, random, **arguments):
        with mx.np_shape(), mx.np_array(), mx.name.NameManager():
            return summary(mx, function(mx, random, **arguments))

    run.__name__ = function.__name__
    return run


def draw(mx, random, *shape):
    return mx.np.array(random.uniform(0.1, 0.9, shape), dtype="float32")


def flat(items):
    return [x for item in items for x in flat(item)] if isinstance(items, (list, tuple)) else [items]


def trained(mx, random, block, inputs, hybrid, call=None):
    """Results, their classes, and the gradients."""
    call = call or block
    block.initialize()
    block.hybridize(hybrid)
    call(*inputs)
    parameters = list(block.collect_params().values())
    for parameter in parameters:
        parameter.set_data(draw(mx, random, *parameter.shape) - 0.4 * ("var" not in parameter.name))
    inputs[0].attach_grad()
    with mx.autograd.record():
        results = flat(call(*inputs))
    mx.autograd.backward(results, [draw(mx, random, *result.shape) for result in results])
    arrays = [*results, inputs[0].grad, *(p.grad() for p in parameters if p.grad_req != "null")]
    return arrays, sorted({type(array).__name__ for array in arrays})


LAYERS = {
    (
        2,
        3,
    ): """Dense(4,'relu') LayerNorm() Activation('tanh') LeakyReLU(.1) PReLU() ELU() SELU() GELU() Swish()
    Dropout(0)""",
    (
        2,
        3,
        4,
    ): "Dense(2,flatten=False) Flatten() Conv1D(2,2) MaxPool1D() BatchNorm()",
    (
        2,
        4,
        4,
        4,
    ): """Conv2D(2,3,padding=1,activation='relu') Conv2DTranspose(2,2) AvgPool2D() GlobalMaxPool2D()""",
}


@cases.each(
    *({"layer": k, "shape": shape} for shape in LAYERS for k in LAYERS[shape].split()),
    hybrid=[False, True],
    looseness=10,
)
@in_numpy_mode
def layer(mx, random, layer, shape, hybrid):
    return trained(mx, random, eval(layer, vars(mx.gluon.nn).copy()), [draw(mx, random, *shape)], hybrid)


# MXNet's other losses refuse these arrays. test_numpy.py holds them against the classic ones.
LOSSES = """L1Loss() L2Loss() SigmoidBCELoss() SigmoidBCELoss(True) SoftmaxCELoss()
    SoftmaxCELoss(sparse_label=False)"""


@cases.each(loss=LOSSES.split(), shape=[(3, 4), (2, 3, 2)], hybrid=[False, True], looseness=3)
@in_numpy_mode
def loss(mx, random, loss, shape, hybrid):
    inputs = [draw(mx, random, *shape), draw(mx, random, *shape)]
    if loss == "SoftmaxCELoss()":
        inputs[1] = mx.np.ones(shape[:-1])
    return trained(mx, random, eval(loss, vars(mx.gluon.loss).copy()), inputs, hybrid)


@cases.each(
    kind=["RNN", "LSTM", "GRU"],
    layout=["TNC", "NTC"],
    states=[False, True],
    hybrid=[False, True],
    looseness=5,
)
@in_numpy_mode
def recurrent(mx, random, kind, layout, states, hybrid):
    layer = getattr(mx.gluon.rnn, kind)(2, 2, layout=layout, bidirectional=True)
    return trained(mx, random, layer, [draw(mx, random, 3, 3, 2), *[layer.begin_state(3)] * states], hybrid)


@cases.each(name=["sgd", "adam", "nag", "rmsprop", "adagrad", "adadelta", "ftrl", "lamb", "adamax", "nadam"])
@in_numpy_mode
def optimizer(mx, random, name):
    net, x = mx.gluon.nn.Dense(2, in_units=3), draw(mx, random, 4, 3)
    net.initialize(mx.init.Constant(draw(mx, random, 2, 3)))
    trainer = mx.gluon.Trainer(net.collect_params(), name, {"learning_rate": 0.1})
    for _ in range(3):
        with mx.autograd.record():
            total = (net(x) ** 2).sum()
        total.backward()
        norm = mx.gluon.utils.clip_global_norm([net.weight.grad().as_nd_ndarray()], 1)
        trainer.step(4)
    return net.weight.data(), type(net.weight.data()).__name__, float(norm)


@cases.each(name=["Zero", "One", "Uniform", "Normal", "Xavier", "MSRAPrelu", "Orthogonal"])
@in_numpy_mode
def initializer(mx, random, name):
    weight = mx.gluon.Parameter("weight", shape=(2, 3))
    weight.initialize(getattr(mx.init, name)())
    return type(weight.data()).__name__, weight.data() * 0, type(weight.var()).__name__


@cases.each(name=["mse", "mae", "rmse", "f1", "mcc", "ce", "nll_loss"])
@in_numpy_mode
def metric(mx, random, name):
    metric, scores = mx.metric.create(name), draw(mx, random, 4, 2)
    metric.update(
        [mx.np.array([0, 1, 1, 0])], [scores[:, 0] if name[0] in "mr" and name != "mcc" else scores]
    )
    return float(metric.get()[1])


@cases.each(
    step=["ToTensor()", "Cast()", "Resize(4)", "Compose([ToTensor(),Normalize(.5,2)])", "RandomBrightness(0)"]
)
@in_numpy_mode
def transform(mx, random, step):
    image = mx.np.array(random.randint(0, 256, (4, 4, 3)), dtype="uint8")
    result = eval(step, vars(mx.gluon.data.vision.transforms).copy())(image)
    return result, type(result).__name__


@cases.each({}, {"num_workers": 1, "thread_pool": True})
@in_numpy_mode
def loader(mx, random, **options):
    dataset = mx.gluon.data.ArrayDataset(
        draw(mx, random, 3, 2), draw(mx, random, 3), onp.arange(3), [1.5, 2, 3]
    )
    parts = flat(list(mx.gluon.data.DataLoader(dataset, 2, **options)))
    return [part.asnumpy() for part in parts], [type(part).__name__ for part in parts]


@cases.each(axis=[0, 1])
@in_numpy_mode
def splitting(mx, random, axis):
    parts = mx.gluon.utils.split_and_load(random.rand(2, 4).astype("float32"), [mx.cpu(0), mx.cpu(1)], axis)
    return parts, [type(part).__name__ for part in parts]


@cases.each()
@in_numpy_mode
def parameters(mx, random):
    net = mx.gluon.nn.Dense(2)
    constant = mx.gluon.Constant("c", [1, 2])
    constant.initialize()
    return repr(net), net.weight.shape, constant.data(), type(constant.value).__name__


@cases.each()
@in_numpy_mode
def files(mx, random):
    net, x = mx.gluon.nn.Dense(2), draw(mx, random, 2, 3)
    trained(mx, random, net, [x], True)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "net")
        mx.npx.save(path, {"y": net(x)})
        results = list(mx.npx.load(path).values())
        mx.npx.save(path, [x[0, 0], x[:0]])
        results += mx.npx.load(path)
    return results, [type(result).__name__ for result in results]


@cases.each(
    text=[
        "mx.nd.relu(x)",
        "mx.nd.save(os.devnull, [x])",
        "mx.npx.save(os.devnull, x.as_nd_ndarray())",
        "mx.npx.save(os.devnull, [x.as_nd_ndarray()])",
        "mx.sym.relu(mx.sym.var('x').as_np_ndarray())",
        "mx.sym.np.sum(mx.sym.var('x'))",
        "len(mx.sym.var('x').as_np_ndarray())",
        "mx.set_np_shape(False)",
        "mx.npx.set_np(False, True)",
    ]
)
@in_numpy_mode
def refusal(mx, random, text):
    return eval(text, {"mx": mx, "os": os, "x": mx.np.ones(2)})


@cases.each()
@in_numpy_mode
def custom_gradient(mx, random):
    class Twice(mx.autograd.Function):
        def forward(self, x):
            return x * 2

        def backward(self, dy):
            kinds.append(type(dy).__name__)
            return dy * 3

    x, kinds = draw(mx, random, 2), []
    x.attach_grad()
    with mx.autograd.record():
        y = Twice()(x)
    y.backward()
    return y, x.grad, kinds, type(y).__name__


@cases.each()
def scopes(mx, random):
    def state():
        return mx.is_np_shape(), mx.is_np_array()

    @mx.use_np
    class Inside:
        method = lambda self: state()  # noqa: E731
        value = property(lambda self: state())

    seen = [state(), Inside().method(), Inside().value, mx.use_np_shape(state)(), mx.use_np_array(state)()]
    mx.npx.set_np()
    thread = threading.Thread(target=lambda: seen.append(state()))
    thread.start()
    thread.join()
    seen.append(state())
    mx.npx.reset_np()
    return [*seen, state()]
