"""Operators that are layers in torch."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._export.source.call import Call, Unwritable, form
from mxops.gluon_compat._export.source.steps import Weight, literal
from mxops.gluon_compat._operators.classic._windows import is_channels_last
from mxops.gluon_compat._operators.classic.recurrent import _piece_shapes, _unflatten

_ACTIVATIONS = {
    "relu": ("F.relu", "nn.ReLU"),
    "sigmoid": ("torch.sigmoid", "nn.Sigmoid"),
    "tanh": ("torch.tanh", "nn.Tanh"),
    "softrelu": ("F.softplus", "nn.Softplus"),
    "softsign": ("F.softsign", "nn.Softsign"),
    "gelu": ("F.gelu", "nn.GELU"),
    "selu": ("F.selu", "nn.SELU"),
    "leaky": ("F.leaky_relu", "nn.LeakyReLU"),
    "elu": ("F.elu", "nn.ELU"),
}


def one_if_equal(sizes: Sequence[int], default: int = 1) -> Any:
    return (sizes[0] if sizes else default) if len(set(sizes)) < 2 else tuple(sizes)


def _on_axis(call: Call, layer: str, axis: int, wanted: int) -> str:
    """Calls a layer that takes its channels on the axis `wanted`."""
    if (axis - wanted) % call.like().dim() == 0:
        return f"{layer}({call.x()})"
    return f"{layer}({call.x()}.movedim({axis}, {wanted})).movedim({wanted}, {axis})"


def _weight_and_bias(call: Call, **arrangement: Any) -> dict[str, Weight]:
    bias = {"bias": call.weight(2, arrange=torch.flatten)} if call.count > 2 else {}
    return {"weight": call.weight(1, **arrangement), **bias}


@form("Activation", "LeakyReLU", "relu", "sigmoid", "tanh", "softsign")
def _activation(call: Call) -> str:
    kind = getattr(call.options, "act_type", call.kind)
    if kind == "prelu" and call.like(1).dim() == 1 and call.has_weights(1):
        prelu = call.layer("nn.PReLU", "activation", {"channels": len(call.like(1))}, weight=call.weight(1))
        return f"{prelu}({call.x()})"
    if kind == "prelu":
        return f"torch.where({call.x()} > 0, {call.x()}, {call.x()} * {call.x(1)})"
    if kind not in _ACTIVATIONS:
        raise Unwritable("its random slopes cannot be checked")
    function, layer = _ACTIVATIONS[kind]
    slope = {"slope": call.options.slope} if kind in ("leaky", "elu") else {}
    call.or_in_a_sequential(layer, **slope)
    return f"{function}({', '.join([call.x(), *map(literal, slope.values())])})"


@form("Dropout")
def _dropout(call: Call) -> str:
    options = call.options
    if options.mode == "always" and options.p:
        raise Unwritable("it drops values in evaluation too, which cannot be checked")
    given = {"p": options.p}
    if options.axes:
        given["dims"] = tuple(axis % call.like().dim() for axis in options.axes)
    return f"{call.layer('SharedDropout' if options.axes else 'nn.Dropout', 'dropout', given)}({call.x()})"


@form("FullyConnected")
def _linear(call: Call) -> str:
    x, rank = call.x(), call.like().dim()
    if call.options.flatten and rank != 2:
        x += ".flatten(1)" if rank > 2 else "[:, None]"
    if not call.has_weights(1, 2):
        return f"F.linear({', '.join([x, *map(call.x, range(1, call.count))])})"
    sizes = dict(zip(["in_features", "out_features"], reversed(call.like(1).shape), strict=True))
    linear = call.layer(
        "nn.Linear", "linear", sizes, {"bias": (call.count > 2, True)}, **_weight_and_bias(call)
    )
    return f"{linear}({x})"


@form("Embedding", "_contrib_SparseEmbedding")
def _embedding(call: Call) -> str:
    if not call.has_weights(1):
        return f"F.embedding({call.index(0)}, {call.x(1)})"
    sizes = {"num_embeddings": call.options.input_dim, "embedding_dim": call.options.output_dim}
    return f"{call.layer('nn.Embedding', 'embedding', sizes, weight=call.weight(1))}({call.index(0)})"


@form("Convolution", "Convolution_v1", "Deconvolution")
def _convolution(call: Call) -> str:
    options, is_transposed = call.options, call.kind == "Deconvolution"
    rank = len(options.kernel)
    axis = -1 if is_channels_last(options.layout, rank) else 1
    if is_transposed and any(options.target_shape):
        raise Unwritable("torch's layer has no target_shape")
    optional = {"stride": (one_if_equal(options.stride), 1), "padding": (one_if_equal(options.pad, 0), 0)}
    if is_transposed:
        optional["output_padding"] = one_if_equal(options.adj, 0), 0
    optional |= {"dilation": (one_if_equal(options.dilate), 1), "groups": (options.num_group, 1)}
    if not call.has_weights(1, 2) and axis == 1:
        settings = [f"{name}={literal(value)}" for name, (value, usual) in optional.items() if value != usual]
        return f"F.conv{'_transpose' * is_transposed}{rank}d({', '.join([call.all(), *settings])})"
    sizes = {"in_channels": call.like().shape[axis], "out_channels": options.num_filter}
    moved = {"part": "moved", "arrange": lambda weight: weight.movedim(-1, 1)} if axis == -1 else {}
    layer = call.layer(
        f"nn.Conv{'Transpose' * is_transposed}{rank}d",
        "conv",
        sizes | {"kernel_size": one_if_equal(options.kernel)},
        optional | {"bias": (call.count > 2, True)},
        **_weight_and_bias(call, **moved),
    )
    return _on_axis(call, layer, axis, 1)


@form("BatchNorm", "BatchNorm_v1", "_contrib_SyncBatchNorm", "_contrib_BatchNormWithReLU")
def _batch_norm(call: Call) -> str:
    options, rank, axis = call.options, call.like().dim(), getattr(call.options, "axis", 1)
    if options.output_mean_var or not 2 <= rank <= 5 or (options.use_global_stats and rank != 4):
        raise Unwritable("torch's layer has no such mode")
    layer = call.layer(
        "FrozenBatchNorm2d" if options.use_global_stats else f"nn.BatchNorm{max(rank - 2, 1)}d",
        "norm",
        {"num_features": len(call.like(1))},
        # torch's momentum is the share of the new batch.
        {"eps": (float(literal(options.eps)), 1e-5), "momentum": (round(1 - options.momentum, 6), 0.1)},
        weight=call.weight(1, "fixed", torch.ones_like) if options.fix_gamma else call.weight(1),
        bias=call.weight(2),
        running_mean=call.weight(3),
        running_var=call.weight(4),
    )
    if options.fix_gamma and call.step.layer:
        call.step.layer.wrapper = "fixed_scale({})"
    text = _on_axis(call, layer, axis, 1)
    return f"F.relu({text})" if call.kind.endswith("ReLU") else text


@form("LayerNorm", "InstanceNorm", "GroupNorm")
def _norm(call: Call) -> str:
    size, rank = len(call.like(1)), call.like().dim()
    if getattr(call.options, "output_mean_var", False) or (call.kind == "InstanceNorm" and rank > 5):
        raise Unwritable("torch's layer has no such mode")
    eps, weights = {"eps": (float(literal(call.options.eps)), 1e-5)}, _weight_and_bias(call)
    if call.kind == "LayerNorm":
        layer = call.layer("nn.LayerNorm", "norm", {"num_features": size}, eps, **weights)
        return _on_axis(call, layer, call.options.axis, -1)
    if call.kind == "InstanceNorm":
        optional = eps | {"affine": (True, False)}
        layer = call.layer(f"nn.InstanceNorm{rank - 2}d", "norm", {"num_features": size}, optional, **weights)
        return f"{layer}({call.x()})"
    # MXNet has a scale for each group, which is torch's if a group is one channel.
    layer = call.layer("nn.GroupNorm", "norm", {"groups": size, "num_features": size}, eps, **weights)
    return f"{layer}({call.x()}.reshape(len({call.x()}), {size}, -1)).view_as({call.x()})"


@form("LRN")
def _local_response_norm(call: Call) -> str:
    options = call.options
    optional = {"alpha": (options.alpha, 1e-4), "beta": (options.beta, 0.75), "k": (options.knorm, 1)}
    return f"{call.layer('nn.LocalResponseNorm', 'norm', {'size': options.nsize}, optional)}({call.x()})"


@form("Pooling")
def _pooling(call: Call) -> str:
    options, rank = call.options, call.like().dim() - 2
    axis, kind = -1 if is_channels_last(options.layout, rank) else 1, options.pool_type.title()
    if kind == "Lp" or (kind == "Sum" and (options.global_pool or rank == 1)):
        raise Unwritable("torch has no such pooling")
    if options.global_pool:
        return _on_axis(
            call, call.layer(f"nn.Adaptive{kind}Pool{rank}d", "pool", {"output_size": 1}), axis, 1
        )
    stride, pad = options.stride or (1,) * rank, options.pad or (0,) * rank
    rounds_up = options.pooling_convention == "full"
    for window, step, margin in zip(options.kernel, stride, pad, strict=True):
        if (
            options.pooling_convention == "same"
            or 2 * margin > window
            or (rounds_up and margin + step > window)
        ):
            raise Unwritable("it has windows that lie mostly in the padding, which torch's layer has not")
    kernel = one_if_equal(options.kernel)
    optional = {"stride": (one_if_equal(stride), None), "padding": (one_if_equal(pad), 0)}
    optional["ceil_mode"] = rounds_up, False
    if kind == "Avg":
        optional["count_include_pad"] = options.count_include_pad is not False, True
    elif kind == "Sum":
        optional["divisor_override"], kind = (1, None), "Avg"
    return _on_axis(
        call, call.layer(f"nn.{kind}Pool{rank}d", "pool", {"kernel_size": kernel}, optional), axis, 1
    )


@form("_contrib_AdaptiveAvgPooling2D")
def _adaptive_pooling(call: Call) -> str:
    size = {"output_size": one_if_equal(call.options.output_size)}
    return f"{call.layer('nn.AdaptiveAvgPool2d', 'pool', size)}({call.x()})"


@form("UpSampling")
def _upsampling(call: Call) -> str:
    scale, channels = call.options.scale, call.like().shape[1]
    if call.options.sample_type == "bilinear":
        sizes = {"in_channels": channels, "out_channels": channels, "kernel_size": call.like(1).shape[-1]}
        optional = {
            "stride": (scale, 1),
            "padding": (scale // 2, 0),
            "groups": (channels, 1),
            "bias": (False, True),
        }
        layer = call.layer("nn.ConvTranspose2d", "upsample", sizes, optional, weight=call.weight(1))
        return f"{layer}({call.x()})"
    factors = [call.result.shape[2] // call.like(at).shape[2] for at in range(call.count)]
    images = [f"F.interpolate({call.x(at)}, scale_factor={factor})" for at, factor in enumerate(factors)]
    is_joined = call.count > 1 and call.options.multi_input_mode == "concat"
    return f"torch.cat([{', '.join(images)}], 1)" if is_joined else " + ".join(images)


def _cell_weight(shapes: Sequence[Any], cells: int, cell: int, at: int, flat: Tensor) -> Tensor:
    return _unflatten(flat, shapes, cells)[cell][at]


@form("RNN")
def _recurrent(call: Call) -> str:
    """The gates are in torch's order already."""
    options, features = call.options, call.like().shape[2]
    if options.use_sequence_length or options.lstm_state_clip_min is not None:
        raise Unwritable("torch's layer neither takes lengths nor clips its state")
    directions, projection = 1 + options.bidirectional, options.projection_size
    cells = options.num_layers * directions
    shapes = _piece_shapes(
        options.mode, features, options.state_size, projection, options.num_layers, directions
    )
    weights = {}
    for cell in range(cells):
        for at, role in enumerate(
            ["weight_ih", "weight_hh", "bias_ih", "bias_hh", *["weight_hr"] * bool(projection)]
        ):
            name = f"{role}_l{cell // directions}{'_reverse' * (cell % directions)}"
            weights[name] = call.weight(1, name, partial(_cell_weight, shapes, cells, cell, at))
    optional: dict[str, tuple[Any, Any]] = {"num_layers": (options.num_layers, 1)}
    if options.mode.startswith("rnn"):
        optional["nonlinearity"] = "relu" if options.mode == "rnn_relu" else "tanh", "tanh"
    optional["dropout"] = options.p * (options.num_layers > 1), 0
    optional |= {"bidirectional": (options.bidirectional, False), "proj_size": (projection or 0, 0)}
    kind = {"lstm": "LSTM", "gru": "GRU"}.get(options.mode, "RNN")
    sizes = {"input_size": features, "hidden_size": options.state_size}
    layer, arguments = call.layer(f"nn.{kind}", kind.lower(), sizes, optional, **weights), call.x()
    if not all(source.op and source.op.name == "_zeros" for source, _ in call.node.inputs[2:]):
        arguments += f", ({call.x(2)}, {call.x(3)})" if kind == "LSTM" else f", {call.x(2)}"
    if not options.state_outputs:
        return f"{layer}({arguments})[0]"
    call.step.targets, call.hint = "{0}, ({1}, {2})" if kind == "LSTM" else "", "state"
    return f"{layer}({arguments})"
