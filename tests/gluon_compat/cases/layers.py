"""The layers of gluon.nn and gluon.contrib.nn."""

import json

from differential import Cases, head_gradients

cases = Cases()


def layer_class(mx, name):
    return getattr(mx.gluon.nn, name, None) or getattr(mx.gluon.contrib.nn, name)


def parameters_of(block):
    return [[p.name, p.shape, p.grad_req] for p in block.collect_params().values()]


def trained_once(mx, random, block, data, hybridize):
    """Names and printed forms before and after the first call, then results and gradients in both modes."""
    answer = {"before": [repr(block), block.prefix, parameters_of(block)]}
    block.initialize()
    if hybridize:
        block.hybridize()
    block(data)
    answer["after"] = [repr(block), parameters_of(block)]
    parameters = block.collect_params().values()
    answer["initial"] = [p.data().copy() for p in parameters if not p.name.endswith("weight")]
    for parameter in parameters:
        if parameter.grad_req != "null":
            parameter.set_data(mx.nd.array(random.randn(*parameter.shape), dtype=parameter.dtype))
    inputs = [] if isinstance(block, mx.gluon.nn.Embedding) else [data]
    for array in inputs:
        array.attach_grad()
    with mx.autograd.record():
        result = block(data * 1)
    mx.autograd.backward([result], head_gradients(mx, random, [result]))
    answer["training"] = [result, [array.grad for array in inputs]]
    answer["parameters"] = [p.data() if p.grad_req == "null" else p.grad() for p in parameters]
    answer["prediction"] = block(data)
    return answer


def layer(subject, shape, *args, **kwargs):
    def check(mx, random, subject, shape, args, hybridize, **kwargs):
        values = random.randint(0, args[0], shape) if subject == "Embedding" else random.randn(*shape)
        data = mx.nd.array(values, dtype=kwargs.get("dtype", "float32"))
        with mx.name.NameManager():
            return trained_once(mx, random, layer_class(mx, subject)(*args, **kwargs), data, hybridize)

    cases.each({"subject": subject, "shape": shape, "args": args, **kwargs}, hybridize=[False, True])(check)


layer("Dense", (2, 3, 2), 3)
layer("Dense", (2, 3, 2), 3, "tanh", flatten=False, bias_initializer="ones")
layer("Dense", (2, 3), 2, use_bias=False, in_units=3, dtype="float64", prefix="head_")
layer("Dense", (2, 3), 2, in_units=4)
layer("Dropout", (2, 3), 0)
layer("Embedding", (2, 3), 5, 2)
layer("Embedding", (3,), 5, 2, dtype="float64")
layer("Embedding", (3,), 5, 2, sparse_grad=True)
layer("Flatten", (2, 3, 2))
layer("BatchNorm", (4, 3))
layer("BatchNorm", (3, 2, 3), axis=-1, momentum=0.5, epsilon=0.1, center=False, scale=False, in_channels=3)
layer("BatchNorm", (3, 2, 2, 2), use_global_stats=True, running_mean_initializer="ones")
layer("BatchNormReLU", (3, 2, 2, 2))
layer("SyncBatchNorm", (3, 2, 2, 2), num_devices=1)
layer("SyncBatchNorm", (3, 2, 2, 2), 2, momentum=0.5, center=False)
layer("InstanceNorm", (2, 3, 4))
layer("InstanceNorm", (2, 4, 3), axis=-1, scale=True, center=False, in_channels=3)
layer("LayerNorm", (2, 3, 4))
layer("LayerNorm", (2, 3, 4), axis=1, epsilon=0.1, scale=False, in_channels=3)
layer("GroupNorm", (2, 4, 3))
layer("GroupNorm", (2, 4, 3), 2, center=False)
layer("Activation", (2, 3), "softrelu")
layer("LeakyReLU", (2, 3), 0.1)
layer("LeakyReLU", (2, 3), -0.1)
layer("PReLU", (2, 3))
layer("PReLU", (2, 3, 2), "ones", 3)
layer("ELU", (2, 3), 0.5)
layer("GELU", (2, 3))
layer("Swish", (2, 3), 1.5)
layer("Lambda", (2, 3), "tanh")
layer("HybridLambda", (2, 3), "tanh")
layer("ReflectionPad2D", (1, 1, 3, 3), 1)
layer("ReflectionPad2D", (1, 1, 3, 3), (0, 0, 0, 0, 2, 0, 0, 1))
layer("ReflectionPad2D", (1, 1, 3, 3), (1, 1))
layer("PixelShuffle1D", (1, 4, 3), 2)
layer("PixelShuffle2D", (1, 8, 1, 2), 2)
layer("PixelShuffle2D", (1, 12, 2, 2), (2, 3))
layer("PixelShuffle2D", (1, 12, 2, 2), (2, 3, 1))
layer("PixelShuffle3D", (1, 8, 1, 1, 2), 2)
layer("PixelShuffle3D", (1, 24, 2, 1, 2), (2, 3, 2))

for rank, sizes in ((1, (5,)), (2, (3, 4)), (3, (3, 2, 2))):
    shape, last = (1, 2, *sizes), f"N{'DHW'[-rank:]}C"
    for name in (f"Conv{rank}D", f"Conv{rank}DTranspose"):
        layer(name, shape, 2, (2, 1, 2)[:rank])
        gap = 1 if name == "Conv3DTranspose" else 2  # MXNet cannot dilate this one
        layer(
            name, shape, 2, 2, 2, 1, dilation=gap, groups=2, activation="relu", use_bias=False, in_channels=2
        )
        layer(name, shape, 2, (1,) * (rank + 1))
        layer(name, shape, 2, 1, layout="CHWN")
    layer(f"Conv{rank}DTranspose", shape, 1, 2, strides=2, padding=1, output_padding=1)
    for kind in ("Max", "Avg"):
        layer(f"{kind}Pool{rank}D", shape)
        layer(f"{kind}Pool{rank}D", shape, 3, 2, 1, ceil_mode=True)
        layer(f"{kind}Pool{rank}D", shape, 2, 1, layout=last)
        layer(f"Global{kind}Pool{rank}D", shape)
        layer(f"Global{kind}Pool{rank}D", shape, last)
    layer(f"AvgPool{rank}D", shape, padding=1, count_include_pad=False)
layer("Conv2D", (1, 4, 3, 3), 2, 2, groups=2)
layer("MaxPool2D", (1, 2, 4, 4), (2, 2, 2))
layer("MaxPool2D", (1, 2, 4, 4), layout="NCW")


@cases.each(hybridize=[False, True])
def SELU(mx, random, hybridize):
    """Without the gradient, which MXNet gets wrong."""
    block = mx.gluon.nn.SELU(prefix="selu_")
    block.hybridize(hybridize)
    return repr(block), block(mx.nd.array(random.randn(2, 3)))


@cases.each(hybridize=[False, True])
def Dropout(mx, random, hybridize):
    block, data = mx.gluon.nn.Dropout(0.5, axes=(0,)), mx.nd.ones((3, 64))
    block.hybridize(hybridize)
    with mx.autograd.train_mode():
        columns = block(data).sum(0).asnumpy().tolist()
    return repr(block), sorted(set(columns)), block(data).sum()


@cases.each()
def Identity(mx, random):
    block, data = mx.gluon.contrib.nn.Identity(prefix="skip_"), mx.nd.ones(2)
    return repr(block), block(data) is data, block(mx.sym.var("x")).name


CONTAINERS = ["Sequential", "HybridSequential", "Concurrent", "HybridConcurrent"]


def container(mx, subject):
    nn = mx.gluon.nn
    block = layer_class(mx, subject)()
    with block.name_scope():
        inner = nn.HybridSequential()
        inner.add(nn.Dense(3, "tanh"))
        block.add(nn.Dense(2), inner, nn.HybridLambda(lambda F, x: F.square(x)))
    return block


@cases.each(subject=CONTAINERS, hybridize=[False, True])
def containers(mx, random, subject, hybridize):
    with mx.name.NameManager():
        return trained_once(mx, random, container(mx, subject), mx.nd.array(random.randn(2, 3)), hybridize)


@cases.each(subject=CONTAINERS)
def indexing(mx, random, subject):
    with mx.name.NameManager():
        block = container(mx, subject)
        part = block[1:]
    items = [len(block), block[-1].name, [child.name for child in block], bool(block[:0])]
    return items, repr(part), part.prefix, parameters_of(part), part[0] is block[1]


@cases.each(subject=["Lambda", "HybridLambda"], function=["no_such_operator", 3])
def bad_function(mx, random, subject, function):
    return repr(layer_class(mx, subject)(function))


@cases.each(hybridize=[False, True])
def HybridLambda__several_inputs(mx, random, hybridize):
    first, second = (mx.nd.array(random.randn(2, 3)) for _ in range(2))
    blocks = [
        mx.gluon.nn.HybridLambda(function) for function in ("broadcast_sub", lambda F, a, b: [a * b, b + 1])
    ]
    for block in blocks:
        block.hybridize(hybridize)
    return [block(first, second) for block in blocks]


@cases.each(dtype=["float16", "float64"])
def BatchNorm__cast(mx, random, dtype):
    block = mx.gluon.nn.BatchNorm(in_channels=2, epsilon=0.125)
    block.initialize()
    block.cast(dtype)
    return [p.data() for p in block.collect_params().values()], block(mx.nd.array([[1, 2]], dtype=dtype))


@cases.each()
def SparseEmbedding(mx, random):
    block = mx.gluon.contrib.nn.SparseEmbedding(5, 2, weight_initializer="ones", prefix="table_")
    block.initialize()
    trainer = mx.gluon.Trainer(block.collect_params(), "sgd", {"learning_rate": 0.5})
    with mx.autograd.record():
        rows = block(mx.nd.array([3, 1, 3]))
    rows.backward()
    gradient = block.weight.grad().copy()
    trainer.step(1)
    return repr(block), parameters_of(block), rows, gradient, block(mx.nd.arange(5))


@cases.each(
    *(
        {"subject": subject, "args": args}
        for subject, args in [
            ("Dense", (3, "relu")),
            ("Dropout", (0.2,)),
            ("Dropout", (0,)),
            ("Embedding", (4, 3)),
            ("Flatten", ()),
            ("BatchNorm", ()),
            ("BatchNormReLU", ()),
            ("SyncBatchNorm", (0, 2)),
            ("InstanceNorm", (2,)),
            ("LayerNorm", ()),
            ("GroupNorm", ()),
            ("PReLU", ()),
            ("ELU", ()),
            ("SELU", ()),
            ("GELU", ()),
            ("Swish", ()),
            ("HybridLambda", ("tanh",)),
            ("Conv2D", (4, 3, 2, 1, 1, 1, "NHWC", "relu")),
            ("Conv2DTranspose", (4, 3, 2, 1, 1)),
            ("AvgPool2D", ()),
            ("GlobalMaxPool1D", ()),
            ("ReflectionPad2D", (1,)),
            ("PixelShuffle1D", (2,)),
            ("PixelShuffle2D", (2,)),
        ]
    )
)
def graph(mx, random, subject, args):
    """The nodes that an exported file has, and the plain attributes that subclasses read."""
    with mx.name.NameManager():
        block = layer_class(mx, subject)(*args)
        nodes = json.loads(block(mx.sym.var("x")).tojson())["nodes"]
    steps = [[n["op"], n["name"], sorted(n.get("attrs", {}).items())] for n in nodes if n["op"] != "null"]
    names = (
        "_kwargs _units _in_units _flatten _channels _in_channels _op_name outpad _rate _axes _alpha _beta"
    )
    return steps, [getattr(block, name, None) for name in names.split()], parameters_of(block)
