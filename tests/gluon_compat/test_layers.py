"""Layers and their operators, where MXNet is no guide: it fails, is wrong, or draws other random numbers."""

import copy
import functools
import pickle

import numpy as np
import pytest
import torch

import mxops.gluon_compat as mx
from mxops.gluon_compat import autograd, nd
from mxops.gluon_compat._operators.classic.convolution import _in_graphs, convolution
from mxops.gluon_compat._operators.table import OPERATORS
from mxops.gluon_compat.gluon import contrib, nn

from differential import Random, load_cases, load_recording, raises

FAMILIES = ["convolution", "dense", "normalization", "output_layers", "pooling"]


def randn(*shape, dtype="float32"):
    return nd.array(np.random.RandomState(len(shape)).randn(*shape), dtype=dtype)


def gradient_of(function, data, head=None, train=True):
    data.attach_grad()
    with autograd.record(train):
        result = function(data)
    result.backward(head)
    return data.grad.asnumpy()


def valid_calls(family):
    """The operator, float32 tensors and attributes of each case that MXNet answers."""
    recording = load_recording(family)
    for name, case in load_cases(family).items():
        call = case.operator_call
        if not call or raises(recording[name]) or any(item.dtype != "float32" for item in call["inputs"]):
            continue
        op = OPERATORS[call["name"].replace("contrib.", "_contrib_")]
        if call["grad"] or op.name not in ("_contrib_SparseEmbedding", "SoftmaxOutput"):
            random = Random(name)
            tensors = [
                torch.tensor(np.array(item.draw(random)), dtype=torch.float32) for item in call["inputs"]
            ]
            yield name, op, tensors, op.parse(call["attributes"])


def result_and_gradient(op, tensors, attributes, layout=lambda tensor: tensor):
    data = layout(tensors[0].clone()).requires_grad_()
    with autograd.train_mode():
        results = op.function(
            *op.arrange([data, *(t.clone() for t in tensors[1:])], attributes), **attributes
        )
    result = results if isinstance(results, torch.Tensor) else results[0]
    if not result.requires_grad:
        return (result,)
    head = torch.linspace(0.5, 1.5, result.numel()).reshape(result.shape).to(result)
    return result, *torch.autograd.grad(result, data, layout(head))


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() > 1 else tensor


def axes_reversed(tensor):
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


@pytest.mark.parametrize("layout", [channels_last, axes_reversed])
@pytest.mark.parametrize("family", FAMILIES)
def test_memory_layout_does_not_change_results(family, layout):
    for name, op, tensors, attributes in valid_calls(family):
        if op.name != "Dropout":
            got = result_and_gradient(op, tensors, attributes, layout)
            want = result_and_gradient(op, tensors, attributes)
            torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4, msg=name)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("family", FAMILIES)
def test_half_types_run_on_cpu(family, dtype):
    for name, op, tensors, attributes in valid_calls(family):
        count = 1 if op.auxiliary else len(tensors)  # batch normalisation keeps float32 parameters
        narrow = [tensor.to(dtype) for tensor in tensors[:count]] + tensors[count:]
        got = result_and_gradient(op, narrow, attributes)
        want = result_and_gradient(op, [tensor.float() for tensor in narrow], attributes)
        assert {tensor.dtype for tensor in got} == {dtype}, name
        if op.name != "Dropout":
            got, want = (results[0].float().clamp(min=-1e4) for results in (got, want))
            torch.testing.assert_close(got, want, rtol=0.03, atol=0.05, msg=name)


def test_graph_convolution_only_changes_the_memory_layout():
    data, weight = torch.randn(2, 3, 5, 5), torch.randn(4, 3, 2, 2)
    got = _in_graphs(data, weight, None, kernel=(2, 2), num_filter=4)
    assert got.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(got, convolution(data, weight, kernel=(2, 2), num_filter=4))


@pytest.mark.parametrize("name", ["Convolution", "Deconvolution"])
@pytest.mark.parametrize("layout", ["NHWC", "NDHWC"])
def test_convolution_with_channels_last(name, layout):
    rank = len(layout) - 2
    data, weight = randn(2, 4, *[3] * rank), randn(4, 2, *[2] * rank)
    run = functools.partial(getattr(nd, name), kernel=(2,) * rank, num_filter=4, num_group=2, no_bias=True)
    got = run(nd.moveaxis(data, 1, -1), nd.moveaxis(weight, 1, -1), layout=layout)
    np.testing.assert_allclose(np.moveaxis(got.asnumpy(), -1, 1), run(data, weight).asnumpy(), atol=1e-5)


def test_grouped_transposed_convolution_infers_its_channels():
    layer = nn.Conv2DTranspose(4, 3, groups=2)
    layer.initialize()
    assert layer(nd.ones((1, 6, 2, 2))).shape == (1, 4, 4, 4)
    assert layer.weight.shape == (6, 2, 3, 3)


@pytest.mark.parametrize("shape,kernel", [((1, 2, 5), (3,)), ((1, 2, 3, 3, 4), (2, 1, 3))])
def test_columns_in_one_and_three_dimensions(shape, kernel):
    data, weight = randn(*shape), randn(1, 2, *kernel)
    window = {"kernel": kernel, "pad": (1,) * len(kernel)}
    columns = nd.im2col(data, **window)
    want = nd.Convolution(data, weight, num_filter=1, no_bias=True, **window).asnumpy().ravel()
    np.testing.assert_allclose(weight.asnumpy().ravel() @ columns.asnumpy()[0], want, atol=1e-5)
    transposed = gradient_of(lambda x: nd.im2col(x, **window), data, columns)
    np.testing.assert_allclose(nd.col2im(columns, shape[2:], **window).asnumpy(), transposed, atol=1e-5)


@pytest.mark.parametrize("kernel,stride,want", [(3, 2, [2, 4, 6, 6]), (1, 4, [0, 4]), (9, 7, [6])])
def test_same_pooling_gives_size_over_stride(kernel, stride, want):
    result = nd.Pooling(
        nd.arange(7).reshape(1, 1, 7), kernel=kernel, stride=stride, pooling_convention="same"
    )
    assert result.asnumpy().ravel().tolist() == want


def test_lp_pooling_has_no_gradient_in_an_empty_window():
    pool = functools.partial(nd.Pooling, kernel=2, stride=2, pool_type="lp", p_value=2)
    np.testing.assert_allclose(gradient_of(pool, nd.array([[[0, 0, 3, 4]]])).ravel(), [0, 0, 0.6, 0.8], 1e-6)


def test_selu_has_the_gradient_of_its_values():
    points, layer = nd.array([-9, -1, 2], dtype="float64"), nn.SELU()
    slopes = (layer(points + 1e-5) - layer(points - 1e-5)).asnumpy() / 2e-5
    np.testing.assert_allclose(gradient_of(layer, points), slopes, rtol=1e-5)


def test_random_slopes_are_uniform_and_reach_the_gradient():
    mx.random.seed(0)
    data = -nd.ones((20000,))
    data.attach_grad()
    with autograd.record():
        result, slopes = nd.LeakyReLU(data, act_type="rrelu", lower_bound=0.2, upper_bound=0.6)
    result.backward()
    np.testing.assert_allclose(
        np.quantile(slopes.asnumpy(), [0, 0.25, 0.5, 1]), [0.2, 0.3, 0.4, 0.6], atol=0.01
    )
    np.testing.assert_array_equal(-result.asnumpy(), slopes.asnumpy())
    np.testing.assert_array_equal(data.grad.asnumpy(), slopes.asnumpy())


def test_dropout_follows_its_rate_and_the_seed():
    def mask(seed):
        mx.random.seed(seed)
        return nd.Dropout(nd.ones((20000,)), p=0.3, mode="always").asnumpy() == 0

    assert mask(1).mean() == pytest.approx(0.3, abs=0.015)
    assert (mask(1) == mask(1)).all() and (mask(1) != mask(2)).any()


@pytest.mark.parametrize("hybridize", [False, True])
def test_running_statistics_move_once_for_each_forward_pass(hybridize):
    layer, data = nn.BatchNorm(momentum=0.75), nd.array([[1], [5]])
    layer.initialize()
    layer.hybridize(hybridize)
    with autograd.record():
        result = layer(data)
    for _ in range(2):
        assert layer.running_mean.data().asscalar() == pytest.approx(0.75)
        assert layer.running_var.data().asscalar() == pytest.approx(1.75)
        result.backward(retain_graph=True)


def test_batch_norm_gradient_follows_the_mode_of_the_forward_pass():
    gamma, zero, var = nd.array([3]), nd.array([0]), nd.array([4])

    def predict(x):
        return nd.BatchNorm(x, gamma, zero, zero, var, eps=0, fix_gamma=False)

    np.testing.assert_allclose(gradient_of(predict, randn(3, 1), train=False), 1.5)


def test_fixed_gamma_is_ignored_and_left_alone():
    gamma, zero = nd.array([3]), nd.array([0])
    assert nd.BatchNorm(nd.array([[2]]), gamma, zero, zero, nd.array([4]), eps=0).asscalar() == 1
    assert gamma.asscalar() == 3


def test_batch_norm_with_relu_masks_the_gradient_with_global_statistics():
    layer = nn.BatchNormReLU(use_global_stats=True, epsilon=0)
    layer.initialize()
    assert gradient_of(layer, nd.array([[-1], [1]])).ravel().tolist() == [0, 1]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_network_trains_with_batch_norm_in_float32(dtype):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(2, 2), nn.BatchNorm(), nn.AvgPool2D(), nn.Dense(2))
    net.cast(dtype)
    net.initialize()
    data = randn(3, 1, 5, 5).astype(dtype)
    with autograd.record():
        result = net(data)
    result.backward()
    assert result.dtype == net[0].weight.grad().dtype == data.dtype
    assert {p.data().dtype for p in net[1].collect_params().values()} == {np.float32}


def test_sync_batch_norm_predicts_but_does_not_train_on_several_devices():
    layer = contrib.nn.SyncBatchNorm(num_devices=2, epsilon=0)
    layer.initialize()
    assert layer(nd.ones((2, 1))).asnumpy().tolist() == [[1], [1]]
    with autograd.record(), pytest.raises(NotImplementedError, match="SyncBatchNorm"):
        layer(nd.ones((2, 1)))


def test_softmax_output_weighs_by_the_head_gradient_only_on_request():
    def gradient(**attributes):
        output = functools.partial(nd.SoftmaxOutput, label=nd.array([0]), **attributes)
        return gradient_of(output, nd.zeros((1, 2)), nd.array([[2, 4]])).tolist()

    assert gradient() == [[-0.5, 0.5]]
    assert gradient(out_grad=True) == [[-1, 2]]


def test_softmax_output_refuses_several_labels_for_one_distribution():
    with pytest.raises(mx.MXNetError, match="preserve_shape"):
        gradient_of(lambda x: nd.SoftmaxOutput(x, nd.zeros((2, 3))), nd.zeros((2, 3, 4)))


def test_a_slice_of_concurrent_branches_keeps_the_axis():
    branches = contrib.nn.HybridConcurrent(axis=0)
    branches.add(*(contrib.nn.Identity() for _ in range(3)))
    assert branches[1:](nd.ones((1, 3))).shape == (2, 3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda block: pickle.loads(pickle.dumps(block))])
def test_layers_can_be_copied(duplicate):
    net = nn.HybridSequential()
    net.add(nn.Conv1D(2, 1, activation="relu"), nn.BatchNorm(), nn.HybridLambda("tanh"), nn.Dense(2))
    net.initialize()
    want = net(randn(2, 2, 3)).asnumpy()
    np.testing.assert_array_equal(duplicate(net)(randn(2, 2, 3)).asnumpy(), want)


def test_sequential_of_hybrid_blocks_suggests_one_graph():
    net = nn.Sequential()
    net.add(nn.Flatten())
    with pytest.warns(UserWarning, match="HybridSequential"):
        net.hybridize()
