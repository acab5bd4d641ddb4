"""Operators that start a gradient of their own, behind operators that pass none on."""

from differential import Cases

cases = Cases()


def custom(mx, F, x):
    class Doubles(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0])

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], 2 * in_data[0])

    @mx.operator.register("doubling_loss")
    class Prop(mx.operator.CustomOpProp):
        def __init__(self):
            super().__init__(need_top_grad=False)

        def create_operator(self, ctx, shapes, dtypes):
            return Doubles()

    return F.Custom(x, op_type="doubling_loss")


def classes(F, x):
    return F.argmin(x, axis=1)


HEADS = {
    "SoftmaxOutput": lambda mx, F, x: F.SoftmaxOutput(x, classes(F, x)),
    "SVMOutput": lambda mx, F, x: F.SVMOutput(x, classes(F, x)),
    "LinearRegressionOutput": lambda mx, F, x: F.LinearRegressionOutput(x, F.ones_like(x)),
    "LogisticRegressionOutput": lambda mx, F, x: F.LogisticRegressionOutput(x, F.ones_like(x)),
    "MAERegressionOutput": lambda mx, F, x: F.MAERegressionOutput(x, F.ones_like(x)),
    "MakeLoss": lambda mx, F, x: F.MakeLoss(x * x, grad_scale=3),
    "make_loss": lambda mx, F, x: F.make_loss(x * x),
    "Custom": custom,
}

TAILS = {
    "BlockGrad": lambda F, head, x: F.BlockGrad(head),
    "argmax": lambda F, head, x: F.argmax(head, axis=1),
    "argsort": lambda F, head, x: F.argsort(head),
    "topk": lambda F, head, x: F.topk(head),
    "comparison": lambda F, head, x: head > 0.3,
    "logical_not": lambda F, head, x: F.logical_not(head),
    "round": lambda F, head, x: F.round(head),
    "zeros_like": lambda F, head, x: F.zeros_like(head),
    "shape_array": lambda F, head, x: F.shape_array(head),
    "integers": lambda F, head, x: F.cast(F.cast(head, "int32") * 2, "float32"),
    "one_hot": lambda F, head, x: F.one_hot(F.argmax(head, axis=1), 3) * x,
    "condition": lambda F, head, x: F.where(head, x * 3, x),
    "label": lambda F, head, x: F.LinearRegressionOutput(x, F.BlockGrad(head)),
    "beside": lambda F, head, x: F.BlockGrad(head) * x,
    "twice": lambda F, head, x: F.BlockGrad(head) + head,
}
WAYS = ["arrays", "hybridized", "executor", "module"]


def gradient(mx, graph, x, way):
    """Of the first result of `graph(F, x)`."""
    if way == "module":
        module = mx.mod.Module(graph(mx.sym, mx.sym.var("data")), label_names=None)
        module.bind([("data", x.shape)], inputs_need_grad=True)
        module.init_params()
        module.forward(mx.io.DataBatch([x]))
        module.backward([mx.nd.ones_like(output) for output in module.get_outputs()])
        return module.get_input_grads()[0]
    if way == "executor":
        grad = mx.nd.zeros(x.shape)
        executor = graph(mx.sym, mx.sym.var("x", stype=x.stype)).bind(mx.cpu(), [x], [grad])
        executor.backward([mx.nd.ones_like(output) for output in executor.forward(is_train=True)])
        return grad
    block = mx.gluon.nn.HybridLambda(graph)
    block.hybridize(way != "arrays", static_alloc=way == "static")
    x.attach_grad()
    with mx.autograd.record():
        result = block(x)
    (result[0] if isinstance(result, (list, tuple)) else result).backward()
    return x.grad.copy() if isinstance(x, mx.np.ndarray) else x.grad.tostype("default")


@cases.each(
    *({"subject": head, "tail": tail} for head in HEADS for tail in ("BlockGrad", "argmax", "comparison")),
    *({"subject": "SoftmaxOutput", "tail": tail} for tail in list(TAILS)[2:] if tail != "comparison"),
    way=WAYS,
)
def hidden(mx, random, subject, tail, way):
    def graph(F, x):
        return TAILS[tail](F, HEADS[subject](mx, F, x), x)

    return gradient(mx, graph, mx.nd.array(random.randn(2, 3)), way)


@cases.each(subject=["make_loss"], stype=["csr", "row_sparse"], way=WAYS[:3])
def hidden_and_sparse(mx, random, subject, stype, way):
    x = mx.nd.array(random.randn(2, 3)).tostype(stype)
    return gradient(mx, lambda F, x: F.BlockGrad(F.make_loss(x * 2)), x, way)


@cases.each(way=WAYS[:2], tail=["argmax", "comparison"])
def MakeLoss__numpy(mx, random, way, tail):
    def graph(F, x):
        head = F.MakeLoss((x * x).as_nd_ndarray()).as_np_ndarray()
        return F.np.argmax(head, axis=1) if tail == "argmax" else head > 0.3

    with mx.np_shape(), mx.util.np_array():
        return gradient(mx, graph, mx.np.array(random.randn(2, 3)), way)


@cases.each(way=WAYS[:2])
def MakeLoss__stopped_outside_its_block(mx, random, way):
    block, x = mx.gluon.nn.HybridLambda(lambda F, x: F.MakeLoss(x * x) + 1), mx.nd.array(random.randn(2, 3))
    block.hybridize(way == "hybridized")
    x.attach_grad()
    found = []
    for stop in mx.nd.BlockGrad, mx.nd.NDArray.detach:
        with mx.autograd.record():
            result = stop(block(x)) + x
        result.backward()
        found.append(x.grad.copy())
    return found


@cases.each(way=["arrays", "hybridized", "static"], is_small=[False, True])
def MakeLoss__another_result(mx, random, way, is_small):
    """A graph is one step of the recording, unless it is so small that its operators are recorded instead."""

    def graph(F, x):
        return x * 2, F.MakeLoss(x if is_small else x * 5)

    return gradient(mx, graph, mx.nd.array(random.randn(2, 3)), way)


@cases.each()
def MakeLoss__another_result_of_a_sparse_graph(mx, random):
    block = mx.gluon.nn.HybridLambda(lambda F, x, w: (w * 2, F.MakeLoss(F.dot(x, w))))
    block.hybridize()
    x, w = mx.nd.array(random.randn(2, 3)).tostype("csr"), mx.nd.ones((3, 2))
    w.attach_grad()
    with mx.autograd.record():
        result, _ = block(x, w)
    result.backward()
    return w.grad


@cases.each(way=WAYS[:3])
def MakeLoss__in_a_loop(mx, random, way):
    def graph(F, x):
        def step(row, total):
            return F.BlockGrad(F.make_loss(row * row)) + total, total + row

        return F.BlockGrad(F.contrib.foreach(step, x, F.sum(x, axis=0))[0]) + x

    return gradient(mx, graph, mx.nd.array(random.randn(2, 3)), way)


@cases.each()
def make_loss__second_derivative(mx, random):
    x = mx.nd.array(random.randn(3))
    x.attach_grad()
    with mx.autograd.record():
        slope = mx.autograd.grad(mx.nd.make_loss(mx.nd.sin(x)), [x], create_graph=True)[0]
    slope.backward()
    return x.grad


@cases.each()
def IdentityAttachKLSparseReg__hidden(mx, random):
    node = mx.sym.BlockGrad(mx.sym.IdentityAttachKLSparseReg(mx.sym.var("x"), name="op"))
    executor = node.simple_bind(mx.cpu(), x=(4, 3))
    executor.forward(is_train=True, x=random.rand(4, 3))
    executor.backward(mx.nd.ones((4, 3)))
    return executor.grad_arrays, executor.aux_dict


@cases.each()
def Function__hidden(mx, random):
    class Penalty(mx.autograd.Function):
        def forward(self, x):
            return x + 0

        def backward(self, grad):
            return grad + 7

    x = mx.nd.ones(3)
    x.attach_grad()
    with mx.autograd.record():
        result = Penalty()(x * 2) > 0
    result.backward()
    return x.grad
