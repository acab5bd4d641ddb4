import contextlib
import functools
import io
import json
import tempfile

from differential import Cases, summary

cases = Cases()


def in_isolation(function):
    """With fresh automatic names, and inside a folder of its own."""

    @functools.wraps(function)
    def run(mx, random, **arguments):
        with mx.name.NameManager(), tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            return summary(mx, function(mx, random, **arguments))

    return run


def drawn_from(mx, random):
    class Drawn(mx.init.Initializer):
        def _init_weight(self, name, array):
            array[:] = random.randn(*array.shape)

    return Drawn()


def model(mx, **kwargs):
    """Nested, with deferred, shared, constant and auxiliary parameters."""
    nn = mx.gluon.nn

    class Model(mx.gluon.HybridBlock):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            with self.name_scope():
                self.body = nn.HybridSequential()
                self.body.add(nn.Dense(3), nn.BatchNorm())
                self.twin = nn.Dense(3, params=self.body[0].params)
                self.scale = self.params.get("scale", shape=(1, 3))
                self.shift = self.params.get_constant("shift", mx.nd.array([[1, 2, 3]]))

        def hybrid_forward(self, F, x, scale, shift):
            return F.broadcast_mul(self.body(x) + self.twin(x), scale + shift)

    return Model(**kwargs)


def ready(mx, random, hybrid=False):
    net, x = model(mx), mx.nd.array(random.randn(4, 2))
    net.initialize(drawn_from(mx, random))
    net.hybridize(hybrid)
    net(x)
    return net, x


def function_block(mx, function):
    class Function(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, *args):
            return function(F, *args)

    return Function()


def names(block):
    return block.name, block.prefix, block.params.prefix, list(block.collect_params())


@cases.each(prefix=[None, "", "my_", "bare"], shared=[False, True], scoped=[False, True])
@in_isolation
def Block__names(mx, random, prefix, shared, scoped):
    outer, seen = mx.gluon.Block(), []
    with outer.name_scope() if scoped else mx.name.Prefix("far_"):
        first = model(mx)
        second = model(mx, prefix=prefix, params=first.collect_params() if shared else None)
    second.apply(lambda block: seen.append(names(block)))
    return seen, names(mx.gluon.Block()), list(second._collect_params_with_prefix("top")), repr(second)


@cases.each(select=[None, ".*weight|.*bias", "model0_s", "scale"])
@in_isolation
def Block__collect_params(mx, random, select):
    return repr(model(mx).collect_params(select))


@cases.each(change=["block_to_number", "other_block", "same_kind", "parameter", "plain_child"])
@in_isolation
def Block__attributes(mx, random, change):
    net, gluon = model(mx), mx.gluon
    name, value = {
        "block_to_number": ("twin", 3),
        "other_block": ("twin", gluon.nn.Flatten()),
        "same_kind": ("twin", gluon.nn.Dense(7)),
        "parameter": ("scale", gluon.Parameter("scale")),
        "plain_child": ("extra", gluon.Block()),
    }[change]
    setattr(net, name, value)
    net.register_child(gluon.nn.Dense(1))
    return list(net._children), names(net), repr(net)


@cases.each(subject=["Block", "HybridBlock"])
def abstract(mx, random, subject):
    return getattr(mx.gluon, subject)()(mx.nd.ones(1))


@cases.each(hybrid=[False, True])
@in_isolation
def Block__hooks(mx, random, hybrid):
    (net, x), log = ready(mx, random), []

    def note(block, inputs, outputs=None):
        log.append([block.name, type(inputs).__name__, type(inputs[0]).__name__, type(outputs).__name__])
        return 0

    before = net.register_forward_pre_hook(note)
    net.register_forward_hook(note)
    net.hybridize(hybrid)
    with net.twin.register_forward_hook(note):
        net(x), net(x)
    before.detach()
    before.detach()
    return net(x), log


@cases.each(monitor_all=[False, True])
@in_isolation
def Block__op_hook(mx, random, monitor_all):
    net, log = mx.gluon.nn.HybridSequential(), []
    net.add(mx.gluon.nn.Dense(2, None if monitor_all else "tanh"))
    net.initialize(drawn_from(mx, random))
    net.hybridize()
    net.register_op_hook(lambda name, op, _: log.append([name.decode(), op.decode()]), monitor_all)
    return net(mx.nd.ones((1, 2))).asnumpy(), log


@cases.each(kind=["model", "nested", "hybridized"])
@in_isolation
def Block__summary(mx, random, kind):
    net, x = ready(mx, random, kind == "hybridized")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if kind == "nested":
            function_block(mx, lambda F, a, b: (a, [b[0], b[1].T])).summary(x, [x, x])
        else:
            net.summary(x)
    return printed.getvalue(), len(net._forward_hooks)


@cases.each(hybrid=[False, True], dtype=["float32", "float64"], context=[0, 1], looseness=5)  # BatchNorm
@in_isolation
def HybridBlock__training(mx, random, hybrid, dtype, context):
    net = model(mx)
    net.hybridize(hybrid, static_alloc=True)
    net.cast(dtype)
    net.initialize(drawn_from(mx, random), [mx.cpu(0), mx.cpu(1)])
    x = mx.nd.array(random.randn(4, 2), mx.cpu(context), dtype)
    x.attach_grad()
    with mx.autograd.record():
        result = net(x)
    result.backward()
    gradients = [p.list_grad() for p in net.collect_params(".*(weight|scale|gamma)").values()]
    return result, x.grad, gradients, repr(net.collect_params())


NESTINGS = {
    "pair": (lambda x: (x, 2 * x), lambda F, a, b: (a + b, a - b)),
    "nested": (lambda x: ([x, (x + 1,)], x), lambda F, a, b: [a[0], (a[1][0] * b, [b])]),
    "none": (lambda x: (None, x, None, x + 1), lambda F, a, b, c, d: b * d),
    "split": (lambda x: (x,), lambda F, a: F.split(a, 2)),
    "split_inside": (lambda x: (x,), lambda F, a: (a + 1, F.split(a, 2))),
    "list_of_one": (lambda x: ([x],), lambda F, a: [a[0] + 1]),
    "empty_list": (lambda x: (x, []), lambda F, a, b: (a + 1, b)),
    "unused": (lambda x: (x, x + 1), lambda F, a, b: b * 2),
    "same": (lambda x: (x,), lambda F, a: a),
    "creates": (lambda x: (x,), lambda F, a: F.ones((1, 2)) + a),
    "number": (lambda x: (x, 3), lambda F, a, b: a * b),
    "no_arrays": (lambda x: (None,), lambda F, a: a),
    "returns_none": (lambda x: (x,), lambda F, a: (a + 1, None)),
    "returns_number": (lambda x: (x,), lambda F, a: 1),
    "two_contexts": (lambda x: (x, x.as_in_context(type(x.context)("cpu", 2))), lambda F, a, b: a + b),
    "stray_variable": (lambda x: (x,), lambda F, a: a + F.var("stray") if hasattr(F, "var") else a),
}


@cases.each(nesting=list(NESTINGS), hybrid=[False, True])
@in_isolation
def HybridBlock__nesting(mx, random, nesting, hybrid):
    arguments, function = NESTINGS[nesting]
    block = function_block(mx, function)
    block.hybridize(hybrid)
    result = block(*arguments(mx.nd.array(random.randn(1, 2), mx.cpu(1))))
    graph = [symbol.name for symbol in block._cached_graph[0]] if hybrid else None
    return result, type(result).__name__, block._in_format, block._out_format, graph


@cases.each(first=["x", "x,None", "x,x"], second=["x", "x,None", "x,x", "[x]", "x,symbol"])
@in_isolation
def HybridBlock__other_arguments(mx, random, first, second):
    x = mx.nd.ones(2)
    values = {"x": x, "None": None, "[x]": [x], "symbol": mx.sym.var("s")}
    block = function_block(mx, lambda F, a, b=None: a * 3 if b is None else a + b)
    block.hybridize()
    return [block(*map(values.get, call.split(","))) for call in (first, second)]


@cases.each(change=["nothing", "hybridize", "keep", "off", "cast", "child"])
@in_isolation
def HybridBlock__tracing_again(mx, random, change):
    calls = []
    block = function_block(mx, lambda F, a: calls.append(F is mx.nd) or a + 1)
    block.hybridize()
    block(mx.nd.ones(1))
    {
        "nothing": lambda: None,
        "hybridize": block.hybridize,
        "keep": lambda: block.hybridize(clear=False),
        "off": lambda: block.hybridize(False),
        "cast": lambda: block.cast("float32"),
        "child": lambda: block.register_child(mx.gluon.nn.Flatten()),
    }[change]()
    return block(mx.nd.ones((2, 2))), calls


@cases.each()
@in_isolation
def HybridBlock__on_symbols(mx, random):
    output = model(mx)(mx.sym.var("x"))
    return output.get_internals().list_outputs(), output.list_auxiliary_states()


@cases.each(hybrid=[False, True], weight=["used", "undetermined", "contradicted"], initialized=[True, False])
@in_isolation
def HybridBlock__deferred(mx, random, hybrid, weight, initialized):
    class Own(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            shape = (5, 0) if weight == "contradicted" else (0, 0)
            self.w = self.params.get("w", shape=shape, allow_deferred_init=True)
            self.b = self.params.get("b", shape=(0, 0), allow_deferred_init=True)

        def hybrid_forward(self, F, x, w, b):
            if weight == "undetermined":
                return F.broadcast_add(x, F.sum(w, keepdims=True)) + b
            return F.FullyConnected(F.concat(x, x), w, num_hidden=2, no_bias=True) + b

    block = Own()
    if initialized:
        block.initialize(drawn_from(mx, random))
    block.hybridize(hybrid)
    return block(mx.nd.ones((1, 3))), repr(block.params)


@cases.each()
@in_isolation
def HybridBlock__infer(mx, random):
    net = model(mx)
    net.infer_shape(mx.nd.ones((4, 5)))
    net.infer_type(mx.nd.ones((4, 5)))
    return repr(net.collect_params())


@cases.each(hybrid=[False, True])
@in_isolation
def HybridBlock__set_before_first_call(mx, random, hybrid):
    layer = mx.gluon.nn.Dense(2)
    layer.initialize()
    layer.hybridize(hybrid)
    layer.weight.set_data(mx.nd.array(random.randn(2, 3)))
    return layer(mx.nd.ones((1, 3)))


@cases.each(how=["hybridized", "not_run"])
@in_isolation
def HybridBlock__export(mx, random, how):
    net = ready(mx, random, how == "hybridized")[0]
    net.export("net", 12)
    nodes = json.loads(mx.sym.load("net-symbol.json").tojson())["nodes"]
    return [(node["op"], node["name"]) for node in nodes], mx.nd.load("net-0012.params")


@cases.each(deduplicate=[False, True], target=["new", "deferred", "ready"])
@in_isolation
def Block__save_parameters(mx, random, deduplicate, target):
    net, x = ready(mx, random)
    net.save_parameters("file", deduplicate)
    other = ready(mx, random, True)[0] if target == "ready" else model(mx)
    if target == "deferred":
        other.initialize()
    other.load_parameters("file")
    return mx.nd.load("file"), other(x), repr(other.collect_params())


@cases.each(
    {},
    {"drop": "twin.bias"},
    {"drop": "scale"},
    {"drop": "scale", "allow_missing": True},
    {"add": "other.weight"},
    {"add": "other.weight", "ignore_extra": True},
    {"add": "scale"},
    {"dtype": "float64"},
    {"dtype": "float64", "cast_dtype": True},
    {"context": 1},
)
@in_isolation
def Block__load_parameters(mx, random, drop=None, add=None, dtype="float32", context=0, **options):
    net, x = ready(mx, random)
    net.save_parameters("file")
    arrays = {name: abs(array).astype(dtype) for name, array in mx.nd.load("file").items() if name != drop}
    mx.nd.save("file", arrays | ({add: mx.nd.ones(7)} if add else {}))
    net.load_parameters("file", mx.cpu(context), **options)
    return net(x)


@cases.each(loader=["load_params", "load_parameters"])
@in_isolation
def Block__save_params(mx, random, loader):
    (net, x), other = ready(mx, random), model(mx)
    net.save_params("file")
    getattr(other, loader)("file")
    return list(mx.nd.load("file")), other(x)


@cases.each()
@in_isolation
def Block__save(mx, random):
    net, x = ready(mx, random, True)
    net.save("net")
    with mx.name.NameManager():
        other = model(mx)
    other.load("net")

    def outline(entry):
        return {k: outline(v) if isinstance(v, dict) else v for k, v in entry.items() if k not in graphs}

    graphs = ("inputs", "symbol")
    with open("net-model.json") as file:
        return outline(json.load(file)), other._active, other(x)


@cases.each(with_values=[True, False], context=[0, 1], looseness=5)  # BatchNorm
@in_isolation
def SymbolBlock__imports(mx, random, with_values, context):
    net, x = ready(mx, random, True)
    net.export("net")
    ctx, values = mx.cpu(context), "net-0000.params" if with_values else None
    block = mx.gluon.SymbolBlock.imports("net-symbol.json", "data", values, ctx)
    if not with_values:
        block.initialize(mx.init.Constant(0.5), ctx)
    with mx.autograd.record(train_mode=False):
        result = block(x.as_in_context(ctx))
    result.backward(train_mode=False)
    params = block.collect_params()
    described = repr(block), repr(params), names(block), list(block._reg_params)
    return result, described, [p.grad_req for p in params.values()], params["model0_scale"].grad()


@cases.each(hybrid=[False, True])
@in_isolation
def SymbolBlock__internals(mx, random, hybrid):
    (net, x), data = ready(mx, random), mx.sym.var("data")
    internals = net(data).get_internals()
    outputs = [internals["model0_dense0_fwd_output"], internals["model0_batchnorm0_fwd_output"]]
    outer = mx.gluon.nn.HybridSequential()
    outer.add(mx.gluon.nn.Activation("tanh"), mx.gluon.SymbolBlock(outputs, data, net.collect_params()))
    outer.hybridize(hybrid)
    return outer(x), list(outer.collect_params()), list(outer._collect_params_with_prefix())


@cases.each(inputs=["list", "result", "too_few"], dtype=["float32", "float64"])
@in_isolation
def SymbolBlock(mx, random, inputs, dtype):
    a, b = mx.sym.var("a", dtype=dtype), mx.sym.var("b", dtype=dtype)
    output = mx.sym.FullyConnected(a * b, num_hidden=2, name="fc")
    given = {"list": [a, b], "result": [a * 2, b], "too_few": [a]}[inputs]
    block = mx.gluon.SymbolBlock([output], given)
    block.initialize(drawn_from(mx, random))
    block.reset_ctx(mx.cpu(1))
    x = mx.nd.array(random.randn(2, 3), mx.cpu(1), dtype)
    return block(x, x + 1), repr(block.params)


@cases.each(subject=["Block", "SymbolBlock"], dtype=["float16", "float64"])
@in_isolation
def cast(mx, random, subject, dtype):
    net = ready(mx, random, True)[0]
    if subject == "SymbolBlock":
        net.export("net")
        net = mx.gluon.SymbolBlock.imports("net-symbol.json", ["data"], "net-0000.params")
    net.cast(dtype)
    return {name: parameter.data() for name, parameter in net.collect_params().items()}
