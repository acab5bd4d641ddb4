import copy
import json
import pickle

import numpy as np

from differential import Cases

cases = Cases()


def mlp(S):
    net = S.FullyConnected(S.var("data"), num_hidden=4, name="fc1")
    net = S.Activation(S.BatchNorm(net, name="bn", fix_gamma=False, use_global_stats=True), act_type="tanh")
    return S.SoftmaxOutput(S.FullyConnected(net, num_hidden=3, no_bias=True), name="softmax")


def convnet(S):
    net = S.Convolution(data=S.var("data"), kernel=(3, 3), num_filter=4, stride=(2, 2), pad=(1, 1), lr_mult=2)
    net = S.LeakyReLU(net, act_type="prelu")
    left, right = S.split(S.Pooling(net, kernel=(2, 2), pool_type="avg"), 2)
    return S.Group([S.flatten(left * right), S.concat(left, right, dim=2).sum(axis=(1, 2))])


def arithmetic(S):
    a, b = S.var("data"), S.var("b")
    results = [
        a + b,
        a - b,
        a * b,
        a / b,
        a % b,
        abs(a) ** b,
        a + 1,
        2 - a,
        a - 2,
        a * 2.5,
        3 / a,
        a / 4,
        -a,
        a**2,
    ]
    results += [a > b, a <= 0.5, a == b, a != 1, S.maximum(a, b), S.minimum(0, a), S.hypot(a, b), S.pow(2, a)]
    return S.Group([*results, a.reshape((-1,)), a.astype("float64"), a.split_v2((1,), 1)[1]])


def recurrent(S):
    """Its first states have a batch size that is left to be inferred."""
    state, cell = S.zeros((0, 4)), S.zeros((0, 4))
    weight, bias = S.var("h_weight"), S.var("h_bias")
    for step in S.split(S.var("data"), 3, axis=1, squeeze_axis=True):
        gate = S.FullyConnected(step, num_hidden=4) + S.FullyConnected(state, weight, bias, num_hidden=4)
        cell = S.sigmoid(gate) * cell + S.tanh(gate)
        state = S.tanh(cell)
    return state


def fused_recurrent(S):
    state = S.zeros((1, 0, 3))
    return S.RNN(S.var("data"), S.var("parameters"), state, state_size=3, num_layers=1, mode="gru")


def cast_weight(S):
    weight = S.cast(S.var("w", dtype="float64") * 2, "float32")
    return S.FullyConnected(S.Embedding(S.var("data"), input_dim=3, output_dim=2), weight, num_hidden=2)


def attributes(S):
    x = S.var(
        "data", shape=(2, 3), lr_mult=2, wd_mult=0.5, dtype="float32", attr={"note": "x"}, __layout__="NC"
    )
    return S.FullyConnected(x, num_hidden=2, attr={"__mood__": "fine", "__sizes__": [1, 2]})


def foreach(S):
    weight = S.var("w") * 2

    def step(item, states):
        hidden = S.tanh(S.FullyConnected(item, weight, num_hidden=4, no_bias=True) + states[0])
        return [hidden * 2, item], [hidden]

    data = S.var("data")
    outputs, states = S.contrib.foreach(step, data, [S.zeros((3, 4))])
    return S.Group([*outputs, *states])


def while_loop(S):
    data = S.var("data")
    outputs, final = S.contrib.while_loop(
        lambda i, total: i < 3,
        lambda i, total: ([total * data], [i + 1, total + data]),
        [S.zeros(1), data * 2],
        3,
    )
    return S.Group([*outputs, *final])


def cond(S):
    data, other = S.var("data"), S.var("other", shape=(2, 3))
    return S.contrib.cond(data.sum() > 100, lambda: data * other, lambda: data - other * other)


GRAPHS = [
    {"build": mlp, "shape": (2, 5)},
    {"build": convnet, "shape": (2, 3, 6, 6)},
    {"build": arithmetic, "shape": (2, 3)},
    {"build": recurrent, "shape": (2, 3, 5)},
    {"build": recurrent, "shape": (4, 3, 4)},
    {"build": fused_recurrent, "shape": (4, 2, 5)},
    {"build": cast_weight, "shape": (2, 3)},
    {"build": attributes, "shape": (2, 3)},
]
CONTROL = [
    {"build": foreach, "shape": (2, 3, 5)},
    {"build": while_loop, "shape": (2, 3)},
    {"build": cond, "shape": (2, 3)},
]


def built(mx, build):
    with mx.name.NameManager():
        return build(mx.sym)


def names_of(dtypes):
    return [group and [dtype and np.dtype(dtype).name for dtype in group] for group in dtypes]


@cases.each(*GRAPHS)
def Symbol__structure(mx, random, build, shape):
    symbol = built(mx, build)
    graph = json.loads(symbol.tojson())
    for node in graph["nodes"]:
        node["inputs"] = [reference[:2] for reference in node["inputs"]]
    return {
        "names": [symbol.name, repr(symbol), len(symbol), symbol.list_outputs(), symbol.list_inputs()],
        "arguments": [symbol.list_arguments(), symbol.list_auxiliary_states()],
        "internals": [symbol.get_internals().list_outputs(), symbol.get_children().list_outputs()],
        "attributes": sorted((name, sorted(text.items())) for name, text in symbol.attr_dict().items()),
        "graph": [graph["nodes"], graph["arg_nodes"], graph["heads"]],
        "copies": [
            twin.list_inputs() for twin in (copy.deepcopy(symbol), pickle.loads(pickle.dumps(symbol)))
        ],
    }


@cases.each(*GRAPHS)
def Symbol__inference(mx, random, build, shape):
    symbol = built(mx, build)
    return {
        "shapes": symbol.infer_shape(data=shape),
        "internals": symbol.get_internals().infer_shape(data=shape)[1],
        "dtypes": names_of(symbol.infer_type(data="float32")),
    }


@cases.each({"build": mlp, "shape": (0, 5)}, {"build": convnet, "shape": (0, 3, 6, 6)})
def Symbol__partial_inference(mx, random, build, shape):
    symbol = built(mx, build)
    return symbol.infer_shape_partial(data=shape)[0], symbol.infer_shape_partial(), symbol.infer_shape()


@cases.each()
def Symbol__half_precision(mx, random):
    symbol = built(mx, mlp)
    return names_of(symbol.infer_type(data="float16")), names_of(symbol.infer_type_partial())


@cases.each(*GRAPHS, *CONTROL, grad_req=["write", "add"], looseness=4)  # sums of a dozen float32 products
def Executor(mx, random, build, shape, grad_req):
    symbol = mx.sym.load_json(built(mx, build).tojson())
    if build in (while_loop, cond):  # MXNet cannot infer shapes through these
        args, grads = ([mx.nd.zeros(shape) for _ in symbol.list_arguments()] for _ in range(2))
        executor = symbol.bind(mx.cpu(), args, grads, grad_req)
    else:
        requests = {
            name: grad_req for name in symbol.list_arguments() if (name, build) != ("data", cast_weight)
        }
        executor = symbol.simple_bind(mx.cpu(), requests, data=shape)
    for _, array in sorted((executor.arg_dict | executor.aux_dict).items()):
        array[:] = random.uniform(0.2, 1.2, array.shape)
    for _ in range(2):
        outputs = executor.forward(is_train=True)
        executor.backward([mx.nd.ones_like(output) for output in outputs])
    return outputs, sorted(executor.grad_dict.items())


@cases.each()
def Executor__bound_arrays(mx, random):
    a, b = mx.sym.var("a"), mx.sym.var("b")
    values, grad = {"a": mx.nd.array([[1, 2], [3, 4]]), "b": mx.nd.ones((2, 2))}, mx.nd.zeros((2, 2))
    executor = (a * a + b).bind(mx.cpu(), values, {"a": grad})
    first = executor.forward(True)[0]
    executor.backward(mx.nd.ones((2, 2)))
    values["b"] += 5
    executor.forward()
    smaller = executor.reshape(a=(1, 2), b=(1, 2))
    return first, grad, executor.grad_arrays[1], smaller.forward(), (a - b).eval(**values)


@cases.each()
def Symbol__composition(mx, random):
    with mx.name.NameManager(), mx.AttrScope(ctx_group="one"), mx.name.Prefix("p_"):
        with mx.AttrScope(lr_mult="3"):
            head = mx.sym.FullyConnected(num_hidden=2)
        whole = head(p_fullyconnected0_data=mx.sym.relu(mx.sym.var("x")), name="whole")
    whole._set_attr(wd_mult="0")
    inner = whole.get_internals()["p_relu0_output"]
    return (
        head.list_inputs(),
        whole.list_inputs(),
        whole.name,
        sorted(whole.list_attr().items()),
        inner.attr("ctx_group"),
    )


FAULTS = {
    "bool": lambda S, x: bool(x),
    "in_place": lambda S, x: x.__iadd__(1),
    "asnumpy": lambda S, x: x.asnumpy(),
    "index": lambda S, x: x[3],
    "name": lambda S, x: x["absent"],
    "tuple_index": lambda S, x: x[0, 1],
    "operand": lambda S, x: x + "one",
    "attribute": lambda S, x: S.FullyConnected(x, num_hidden=2, colour=1),
    "missing": lambda S, x: S.FullyConnected(x),
    "group_as_input": lambda S, x: S.relu(S.Group([x, x])),
    "shapes": lambda S, x: (x + S.var("y")).infer_shape(x=(2, 3), y=(3, 2)),
    "unknown_argument": lambda S, x: x.infer_shape(y=(2,)),
    "dtypes": lambda S, x: (x + S.var("y")).infer_type(x="float32", y="float64"),
    "variable_name": lambda S, x: S.var(3),
    "variable_attribute": lambda S, x: S.var("v", colour="red"),
}


@cases.each(fault=list(FAULTS))
def Symbol__refusals(mx, random, fault):
    return repr(FAULTS[fault](mx.sym, mx.sym.var("x")))


@cases.each()
def rand_zipfian(mx, random):
    graph = mx.sym.Group(mx.sym.contrib.rand_zipfian(mx.sym.var("classes"), 7, 10))
    drawn, expected, of_drawn = graph.eval(classes=mx.nd.array([[0, 3], [9, 1]]))
    return expected, [(item.shape, np.dtype(item.dtype).name) for item in (drawn, of_drawn)]


@cases.each()
def attribute_that_is_no_string(mx, random):
    """GluonCV hands operators an initializer this way."""
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, attr={"__init__": mx.init.Xavier()})
    return isinstance(net.attr("__init__"), str), net.infer_shape(data=(1, 3))
