from differential import Cases

cases = Cases()


def variable(mx, random, *shape, grad_req="write"):
    array = mx.nd.array(random.uniform(0.5, 2, shape))
    array.attach_grad(grad_req)
    return array


@cases.each()
def record__modes(mx, random):
    autograd, seen = mx.autograd, []

    def note():
        seen.append([autograd.is_recording(), autograd.is_training()])

    note()
    for outer in (autograd.record, lambda: autograd.record(False), autograd.train_mode):
        with outer():
            note()
            for inner in (
                autograd.pause,
                lambda: autograd.pause(True),
                autograd.predict_mode,
                autograd.record,
            ):
                with inner():
                    note()
                note()
    return seen, autograd.set_training(True), autograd.set_training(False), autograd.set_recording(False)


@cases.each(grad_req=["write", "add"], retain=[False, True])
def backward__twice(mx, random, grad_req, retain):
    x = variable(mx, random, 3, grad_req=grad_req)
    held = x.grad[1:]
    with mx.autograd.record():
        y = x * x + x
    y.backward(retain_graph=retain)
    y.backward(mx.nd.array([1, 2, 3]))
    return x.grad, held


@cases.each(through=["BlockGrad", "argmax", "zeros_like", "sign", "comparison", "index"])
def backward__zeroes_what_it_reaches_without_a_gradient(mx, random, through):
    x, w = variable(mx, random, 3), variable(mx, random, 3)
    x.grad[:] = 7
    with mx.autograd.record():
        if through == "index":
            y = mx.nd.take(w, x)
        else:
            y = w * (
                x > 1
                if through == "comparison"
                else getattr(mx.nd, through)(x, **({"axis": 0} if through == "argmax" else {}))
            )
    y.backward()
    return x.grad, w.grad, bool(x._fresh_grad)


@cases.each()
def backward__leaves_other_variables_alone(mx, random):
    x, other = variable(mx, random, 2), variable(mx, random, 2)
    other.grad[:] = 7
    with mx.autograd.record():
        y, _ = x * 2, other * 3
        with mx.autograd.pause():
            constant = other * 5
        z = y * constant * other.detach()
    z.backward()
    return x.grad, other.grad, bool(other._fresh_grad), y.grad


@cases.each()
def backward__state_that_is_not_detached(mx, random):
    w, state, gradients = variable(mx, random, 2), mx.nd.ones(2), []
    for _ in range(3):
        with mx.autograd.record():
            state = mx.nd.tanh(state * w)
            loss = state * 2
        loss.backward()
        gradients.append(w.grad.copy())
    return gradients


@cases.each()
def backward__reads_values_changed_since_forward(mx, random):
    x, data = variable(mx, random, 2), mx.nd.array([3, 4])
    with mx.autograd.record():
        y = x * x * data
    data[:] = 10
    x += 1
    y.backward()
    return x.grad


@cases.each(fault=["not_recorded", "no_variable", "in_place", "assignment", "out", "null"])
def backward__refusals(mx, random, fault):
    x = variable(mx, random, 3, grad_req="null" if fault == "null" else "write")
    with mx.autograd.pause() if fault == "not_recorded" else mx.autograd.record():
        y = (mx.nd.ones(3) if fault == "no_variable" else x) * 2
        if fault == "in_place":
            y += 1
        if fault == "assignment":
            y[:] = 1
        if fault == "out":
            mx.nd.exp(x, out=y)
    y.backward()
    return x.grad


@cases.each()
def backward__several_heads_and_a_variable_as_head(mx, random):
    x, w = variable(mx, random, 2, 3), variable(mx, random, 3)
    with mx.autograd.record():
        hidden = x * w
        heads = [hidden.sum(axis=0), hidden.reshape((-1,))[1:4], hidden]
    mx.autograd.backward(heads, [mx.nd.array([1, 2, 3]), None, None])
    return x.grad, w.grad


@cases.each()
def backward__into_a_fresh_out(mx, random):
    x, total = variable(mx, random, 3), mx.nd.ones(3)
    with mx.autograd.record():
        mx.nd.square(x, out=total)
    total.backward()
    return total, x.grad


@cases.each()
def attach_grad__cuts_the_graph(mx, random):
    x = variable(mx, random, 3)
    with mx.autograd.record():
        y = x * 3
        y.attach_grad()
        z = y * y
    z.backward()
    return x.grad, y.grad


@cases.each(grad_reqs=["write", "add", ["add", "null"]])
def mark_variables(mx, random, grad_reqs):
    flat, x, w = mx.nd.ones(4), mx.nd.array([1, 2]), mx.nd.array([3, 5])
    mx.autograd.mark_variables([x, w], [flat[:2], flat[2:]], grad_reqs)
    with mx.autograd.record():
        y = x * w
    y.backward()
    return flat


@cases.each(listed=[False, True], weighted=[False, True])
def grad(mx, random, listed, weighted):
    x, w = variable(mx, random, 3), variable(mx, random, 3)
    with mx.autograd.record():
        y = mx.nd.exp(x) * w
    return mx.autograd.grad(y, [x, w] if listed else x, mx.nd.array([1, 2, 3]) if weighted else None), x.grad


@cases.each(name=["sin", "log", "sigmoid", "tanh", "sqrt", "reciprocal", "log2", "log10", "relu", "arctan"])
def grad__second_order(mx, random, name):
    x = variable(mx, random, 3)
    with mx.autograd.record():
        (slope,) = mx.autograd.grad(getattr(mx.nd, name)(x), [x], create_graph=True, retain_graph=True)
        loss = slope * slope
    loss.backward()
    return slope, x.grad


@cases.each()
def grad__third_order(mx, random):
    x = variable(mx, random, 3)
    with mx.autograd.record():
        y = mx.nd.sin(x)
        for _ in range(2):
            (y,) = mx.autograd.grad(y, [x], create_graph=True, retain_graph=True)
    y.backward()
    return x.grad


@cases.each(fault=["unmarked", "unused"])
def grad__refusals(mx, random, fault):
    x, other = variable(mx, random, 3), variable(mx, random, 3) if fault == "unused" else mx.nd.ones(3)
    with mx.autograd.record():
        y = x * (1 if fault == "unused" else other)
    return mx.autograd.grad(y, [other])


@cases.each(use=["first", "both", "again", "unrecorded"])
def Function(mx, random, use):
    seen = []

    class ProductAndSum(mx.autograd.Function):
        def forward(self, a, b):
            seen.append([mx.autograd.is_recording(), mx.autograd.is_training()])
            self.save_for_backward(a, b)
            return a * b, a + b

        def backward(self, of_product, of_sum):
            a, b = self.saved_tensors
            return of_product * b * 10 + of_sum, of_product * a - of_sum

    a, b, function = variable(mx, random, 3), variable(mx, random, 3), ProductAndSum()
    if use == "unrecorded":
        return function(a, b)
    with mx.autograd.record():
        product, total = function(a * 2, b)
        if use == "again":
            function(a, b)
        loss = product if use == "first" else product * total
    loss.backward()
    return loss, a.grad, b.grad, seen


def register_scaled_pair(mx):
    class ScaledPair(mx.operator.CustomOp):
        def __init__(self, factor):
            self.factor = factor

        def forward(self, is_train, req, in_data, out_data, aux):
            self.scaled = in_data[0] * in_data[1] * self.factor
            aux[0][:] += 1 + is_train
            self.assign(out_data[0], req[0], self.scaled)
            self.assign(out_data[1], req[1], mx.nd.array(self.scaled.asnumpy().sum(1)))

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * self.scaled + out_grad[1].reshape((-1, 1)))
            self.assign(in_grad[1], req[1], out_data[0].sum(axis=0))

    @mx.operator.register("scaled_pair")
    class Prop(mx.operator.CustomOpProp):
        def __init__(self, factor):
            super().__init__()
            self.factor = float(factor)

        def list_arguments(self):
            return ["data", "weight"]

        def list_outputs(self):
            return ["scaled", "sums"]

        def list_auxiliary_states(self):
            return ["calls"]

        def infer_shape(self, in_shape):
            rows, columns = in_shape[0]
            return [in_shape[0], [columns]], [in_shape[0], [rows]], [[1]]

        def create_operator(self, ctx, in_shapes, in_dtypes):
            return ScaledPair(self.factor)


@cases.each(grad_req=["write", "add"], train=[True, False])
def Custom(mx, random, grad_req, train):
    register_scaled_pair(mx)
    x, w, calls = variable(mx, random, 2, 3, grad_req=grad_req), variable(mx, random, 3), mx.nd.zeros(1)
    for _ in range(2):
        with mx.autograd.record(train):
            scaled, sums = mx.nd.Custom(x, w, calls, factor=1.5, op_type="scaled_pair")
        mx.autograd.backward([scaled, sums])
    return scaled, sums, x.grad, w.grad, calls


@cases.each()
def Custom__in_a_graph(mx, random):
    register_scaled_pair(mx)
    symbol = mx.sym.Custom(data=mx.sym.var("x"), factor=2, op_type="scaled_pair", name="pair")
    symbol = mx.sym.load_json(symbol.tojson())
    executor = symbol.simple_bind(mx.cpu(), x=(2, 3))
    outputs = executor.forward(True, x=mx.nd.array(random.randn(2, 3)), pair_weight=mx.nd.array([1, 2, 3]))
    executor.backward([mx.nd.ones((2, 3)), mx.nd.ones(2)])
    names = symbol.list_arguments(), symbol.list_outputs(), symbol.list_auxiliary_states()
    return names, outputs, executor.grad_arrays, executor.aux_arrays


@cases.each()
def bulk(mx, random):
    first = mx.engine.set_bulk_size(5)
    with mx.engine.bulk(20):
        result = mx.nd.ones(2) + 1
    return result, mx.engine.set_bulk_size(first) in (0, 5)


@cases.each()
def Function__outside_recording_takes_symbols_and_numbers(mx, random):
    class Mean(mx.autograd.Function):
        def forward(self, a, b):
            return (a + b) / 2

    block = mx.gluon.nn.HybridLambda(lambda F, x: Mean()(x, x * x))
    block.hybridize()
    return block(mx.nd.array([1, 3])), Mean()(1, 2)
