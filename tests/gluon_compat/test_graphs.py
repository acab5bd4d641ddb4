"""Graphs where MXNet is no oracle: damaged files, great depth, and sizes that it would leave unknown."""

import json

import numpy as np
import pytest

import mxops.gluon_compat as mx

nd, sym = mx.nd, mx.sym


def graph(*nodes, heads=None, **rest):
    variable = {"op": "null", "name": "x", "inputs": []}
    return json.dumps({"nodes": [variable, *nodes], "heads": heads or [[len(nodes), 0, 0]], **rest})


def node(op, *inputs, **attrs):
    return {"op": op, "name": "n", "inputs": [[number, 0, 0] for number in inputs], "attrs": attrs}


@pytest.mark.parametrize(
    "text,cause",
    [
        ("", "not JSON"),
        (graph(node("relu", 0))[:-9], "cut short"),
        ("[" * 100_000, "not JSON"),
        ("[]", "expected an object"),
        (graph(node("relu", 2), node("relu", 1)), "a cycle"),
        (graph(node("relu", -1)), "a cycle or a missing node"),
        (graph(node("Teleport", 0)), "does not have the operator 'Teleport'"),
        (graph(node("elemwise_add", 0)), "expected the inputs"),
        (graph(node("relu", 0), heads=[[1, 4, 0]]), "no such result"),
        (graph(node("SliceChannel", 0, num_outputs=str(10**12))), "results"),
        (graph(node("Reshape", 0, shape="__import__('os').getpid()")), "bad shape"),
        (graph(node("Reshape", 0, shape=[1])), "strings"),
        (graph(node("Custom", 0, op_type="absent")), "no operator is registered as 'absent'"),
        (
            graph(
                node(
                    "_cond",
                    0,
                    num_outputs="1",
                    cond_input_locs="[]",
                    then_input_locs="[]",
                    else_input_locs="[]",
                )
            ),
            "0 subgraphs",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_damaged_file_is_refused_by_name_and_cause(tmp_path, text, cause):
    (tmp_path / "net.json").write_text(text)
    with pytest.raises(mx.MXNetError, match=f"net.json.*{cause}"):
        sym.load(tmp_path / "net.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_saved_by_an_editor_loads(tmp_path, encoding):
    text = sym.relu(sym.var("données"), name="r").tojson()
    (tmp_path / "net.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert sym.load(tmp_path / "net.json").tojson() == text


def test_oldest_spelling_gains_its_states_and_hints():
    def variable(name):
        return {"op": "null", "param": {}, "name": name, "inputs": [], "backward_source_id": -1}

    norm = {"op": "BatchNorm", "name": "bn", "param": {"eps": "0.5"}, "inputs": [[0, 0], [1, 0], [2, 0]]}
    norm["attr"] = {"gamma_lr_mult": "2", "wd_mult": "0"}
    loaded = sym.load_json(json.dumps({"nodes": [*map(variable, "xgb"), norm], "heads": [[3, 0]]}))
    assert loaded.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert (loaded.attr("eps"), loaded.attr("wd_mult"), loaded.attr_dict()["g"]["lr_mult"]) == (
        "0.5",
        "0",
        "2",
    )


def test_names_stay_text_in_the_lowered_function():
    name = "x): raise SystemExit\n#'\"\\"
    assert sym.negative(sym.var(name), name=name).eval(**{name: nd.ones(1)})[0].asscalar() == -1


@pytest.mark.slow
def test_a_graph_far_deeper_than_the_stack_loads_and_runs():
    steps = [node("_plus_scalar", number, scalar="1") for number in range(20_000)]
    deep = sym.load_json(sym.load_json(graph(*steps)).tojson())
    assert deep.eval(x=nd.zeros(1))[0].asscalar() == 20_000


def test_failure_in_a_lowered_graph_names_the_node():
    product = nd.CachedOp(sym.dot(sym.relu(sym.var("a")), sym.var("b"), name="culprit") + 1)
    with pytest.raises(mx.MXNetError, match="dot 'culprit'"):
        product(nd.ones((2, 3)), nd.ones((2, 3)))


def test_outputs_share_no_memory_with_inputs_or_each_other():
    x = sym.var("x")
    twice, given = x * 2, nd.ones((2, 2))
    outputs = nd.CachedOp(sym.Group([x, x.reshape((4,)), twice, twice]))(given)
    for at, output in enumerate(outputs):
        output[:] = at + 5
    assert [array.asnumpy().max() for array in (given, *outputs)] == [1, 5, 6, 7, 8]


def test_open_size_follows_each_batch_and_is_never_guessed():
    x = sym.var("x")
    padded = nd.CachedOp(sym.concat(x, sym.ones((0, 2)), dim=1))
    assert [padded(nd.zeros((rows, 3))).shape for rows in (4, 1, 3)] == [(4, 5), (1, 5), (3, 5)]
    with pytest.raises(mx.MXNetError, match="nothing in the graph fixes"):
        nd.CachedOp(sym.concat(x, sym.ones((0, 3)), dim=0))(nd.zeros((4, 3)))


def test_loop_may_ignore_a_state():
    doubled, (last,) = sym.contrib.foreach(lambda item, _: (item * 2, [item]), sym.var("x"), [sym.var("s")])
    outputs = sym.Group([doubled, last]).eval(x=nd.array([[1, 2], [3, 4]]), s=nd.zeros(2))
    assert [output.asnumpy().tolist() for output in outputs] == [[[2, 4], [6, 8]], [3, 4]]


def test_executor_keeps_a_custom_operator_between_calls():
    class Counter(mx.operator.CustomOp):
        calls = 0

        def forward(self, is_train, req, in_data, out_data, aux):
            self.calls += 1
            self.assign(out_data[0], req[0], in_data[0] * self.calls)

    @mx.operator.register("counter")
    class Prop(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Counter()

    executor = sym.Custom(sym.var("x"), op_type="counter").bind(mx.cpu(), [nd.ones(1)])
    assert [executor.forward()[0].asscalar() for _ in range(3)] == [1, 2, 3]


def test_backward_refuses_what_mxnet_would_misread():
    x, w = nd.ones(3), nd.ones(3)
    x.attach_grad()
    w.attach_grad()
    with mx.autograd.record():
        shared = x * 2
        first, second = shared * 3, shared * w
    with pytest.raises(mx.MXNetError, match="head gradient of shape"):
        first.backward(nd.ones(4))
    first.backward()
    with pytest.raises(mx.MXNetError, match="freed"):
        second.backward()
    np.testing.assert_array_equal(x.grad.asnumpy(), [6, 6, 6])


@pytest.mark.parametrize("hybridized", [False, True])
def test_gradient_penalty_agrees_with_finite_differences(hybridized):
    random = np.random.RandomState(0)
    rows, start, direction = random.randn(4, 3), random.randn(3, 3), random.randn(3, 3)

    def penalty(weight):
        return ((np.cos(rows @ weight.T) @ weight) ** 2).sum()

    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Dense(3, use_bias=False, dtype="float64"), mx.gluon.nn.HybridLambda("sin"))
    net.initialize()
    net.hybridize(hybridized)
    x = nd.array(rows, dtype="float64")
    x.attach_grad()
    net(x)
    net[0].weight.set_data(nd.array(start, dtype="float64"))
    with mx.autograd.record():
        loss = mx.autograd.grad(net(x), [x], create_graph=True)[0].square()
    loss.backward()
    slope = (penalty(start + 1e-6 * direction) - penalty(start - 1e-6 * direction)) / 2e-6
    assert (net[0].weight.grad().asnumpy() * direction).sum() == pytest.approx(slope, rel=1e-6)


def test_a_rectifier_overwrites_only_what_nothing_else_reads():
    x, w = mx.nd.array([[[-1, 2]]]), mx.nd.ones((1, 1, 1))
    shared, alone, head = (
        mx.sym.Convolution(mx.sym.var("x"), mx.sym.var("w"), kernel=(1,), num_filter=1, no_bias=True)
        for _ in range(3)
    )
    view = shared.reshape((1, 1, 2))
    rectified = [mx.sym.Activation(part, "relu") for part in (shared, alone, head)]
    results = mx.sym.Group([view, *rectified, head]).eval(x=x, w=w)
    assert [result.min().asscalar() for result in results] == [-1, 0, 0, 0, -1]


@pytest.mark.parametrize("kind", ["NumpyOp", "NDArrayOp"])
def test_operators_from_before_custom_op(kind):
    class Square(getattr(mx.operator, kind)):
        def forward(self, in_data, out_data):
            out_data[0][:] = in_data[0] ** 2

        def backward(self, out_grad, in_data, out_data, in_grad):
            in_grad[0][:] = 2 * in_data[0] * out_grad[0]

    executor = Square()(data=sym.var("x"), name="square").simple_bind(mx.cpu(), x=(1,))
    assert executor.forward(True, x=nd.array([3]))[0].asscalar() == 9
    executor.backward(nd.array([10]))
    assert executor.grad_dict["x"].asscalar() == 60


@pytest.mark.parametrize(
    "old,inputs,attributes,new",
    [
        ("MultiBoxPrior", [0], {}, "_contrib_MultiBoxPrior"),
        ("_CrossDeviceCopy", [0], {}, "_copy"),
        ("_sample_normal", [], {"shape": "(2,)"}, "_random_normal"),
    ],
)
def test_retired_operator_names(old, inputs, attributes, new):
    assert f'"op": "{new}"' in sym.load_json(graph(node(old, *inputs, **attributes))).tojson()
