"""Operators that compute: arithmetic, reductions, products, look-ups and boxes."""

import torch

from mxops.gluon_compat._export.source.call import Call, Unwritable, cast_to, form
from mxops.gluon_compat._export.source.shape_forms import at_least_1d, dims
from mxops.gluon_compat._export.source.steps import literal
from mxops.gluon_compat._operators.classic.reduce import reduced_axes

# By the names for one shape, for broadcasting, and for a number on the right and on the left.
_ARITHMETIC = {
    "+": ("elemwise_add", "broadcast_add", "_plus_scalar"),
    "-": ("elemwise_sub", "broadcast_sub", "_minus_scalar", "_rminus_scalar"),
    "*": ("elemwise_mul", "broadcast_mul", "_mul_scalar"),
    "/": ("elemwise_div", "broadcast_div", "_div_scalar", "_rdiv_scalar"),
    "**": ("_power", "broadcast_power", "_power_scalar", "_rpower_scalar"),
    "%": ("_mod", "broadcast_mod", "_mod_scalar", "_rmod_scalar"),
}
_TESTS = {
    "equal": "==",
    "not_equal": "!=",
    "greater": ">",
    "greater_equal": ">=",
    "lesser": "<",
    "lesser_equal": "<=",
}
_SIGNS = {name: sign for sign, names in _ARITHMETIC.items() for name in names}
_COMPARISONS = {
    name: sign
    for test, sign in _TESTS.items()
    for name in (f"_{test}", f"broadcast_{test}", f"_{test}_scalar")
}
_NAMED_ALIKE = "abs ceil cos cosh erf erfinv exp expm1 floor log log10 log1p log2 reciprocal rsqrt"
_METHODS = {name: name for name in f"{_NAMED_ALIKE} sign sin sinh sqrt square tan trunc".split()}
_METHODS |= {f"arc{name}": f"a{name}" for name in ["cos", "cosh", "sin", "sinh", "tan", "tanh"]}
_METHODS |= {"negative": "neg", "fix": "trunc", "gammaln": "lgamma", "BlockGrad": "detach"}
_REDUCTIONS = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin", "nansum": "nansum"}


def _number(call: Call) -> str:
    scalar = call.options.scalar
    is_whole = not call.result.is_floating_point() or (abs(scalar) < 1e6 and scalar == int(scalar))
    return literal(int(scalar) if is_whole else float(scalar))


def _only_floats(call: Call) -> None:
    if not call.like().is_floating_point():
        raise Unwritable("MXNet computes it on integers by other rules than torch")


def _as_result(call: Call, text: str) -> str:
    return text + cast_to(call.result.dtype)


@form(*_SIGNS)
def _arithmetic(call: Call) -> str:
    sign = _SIGNS[call.kind]
    if sign not in "+-*" or call.result.dtype != call.like().dtype:
        _only_floats(call)
    operands = [call.x(), call.x(1) if call.count == 2 else _number(call)]
    if call.kind.startswith("_r"):
        operands = [
            f"({operands[1]})" if sign == "**" and call.options.scalar < 0 else operands[1],
            operands[0],
        ]
    return f" {sign} ".join(operands)


@form(*_COMPARISONS)
def _comparison(call: Call) -> str:
    call.hint = "mask"
    test = f"{call.x()} {_COMPARISONS[call.kind]} {call.x(1) if call.count == 2 else _number(call)}"
    return test if call.result.dtype is torch.bool else _as_result(call, f"({test})")


@form(
    *(f"{start}_logical_{kind}" for start in ("", "broadcast") for kind in ("and", "or", "xor")),
    "logical_not",
)
def _logical(call: Call) -> str:
    call.hint = "mask"
    return _as_result(call, f"torch.logical_{call.kind.rpartition('_')[2]}({call.all()})")


@form("add_n")
def _sum_of_all(call: Call) -> str:
    return " + ".join(map(call.x, range(call.count)))


@form("_maximum", "_minimum", "broadcast_maximum", "broadcast_minimum", "_maximum_scalar", "_minimum_scalar")
def _extreme(call: Call) -> str:
    is_maximum = "max" in call.kind
    if call.count == 1:
        return f"{call.x()}.clamp({'min' if is_maximum else 'max'}={_number(call)})"
    return f"torch.{'maximum' if is_maximum else 'minimum'}({call.all()})"


@form(*_METHODS)
def _method(call: Call) -> str:
    if call.kind not in ("abs", "negative", "sign", "square", "BlockGrad"):
        _only_floats(call)
    return f"{call.x()}.{_METHODS[call.kind]}()"


@form("clip")
def _clip(call: Call) -> str:
    _only_floats(call)
    low, high = float(call.options.a_min), float(call.options.a_max)
    if (low, high) == (0, 6):
        call.or_in_a_sequential("nn.ReLU6")
        return f"F.relu6({call.x()})"
    return f"{call.x()}.clamp({literal(low)}, {literal(high)})"


@form("hard_sigmoid")
def _hard_sigmoid(call: Call) -> str:
    return f"({call.x()} * {literal(call.options.alpha)} + {literal(call.options.beta)}).clamp(0, 1)"


@form("_contrib_div_sqrt_dim")
def _div_sqrt_dim(call: Call) -> str:
    return f"{call.x()} / {call.x()}.shape[-1] ** 0.5"


@form("Cast", "amp_cast")
def _cast(call: Call) -> str:
    if call.result.dtype in (torch.int32, torch.int64) and call.index(0) == "{0}":
        return _as_result(call, "{0}")
    return call.x() if call.result.dtype is call.like().dtype else _as_result(call, call.x())


@form("make_loss", "cast_storage")
def _make_loss(call: Call) -> str:
    return call.x()


@form(*_REDUCTIONS, "norm")
def _reduction(call: Call) -> str:
    options, rank = call.options, call.like().dim()
    _only_floats(call)
    if not (axes := reduced_axes(options.axis, rank, getattr(options, "exclude", False))):
        return call.x()
    arguments = dims(axes) + ", keepdim=True" * options.keepdims
    if call.kind == "norm":
        text = f"torch.linalg.vector_norm({call.x()}, {options.ord}, {arguments})"
    else:
        text = f"{call.x()}.{_REDUCTIONS[call.kind]}({arguments})"
    return at_least_1d(call, text, rank if options.keepdims else rank - len(axes))


@form("argmax", "argmin")
def _position(call: Call) -> str:
    options, rank = call.options, call.like().dim()
    text = f"{call.x()}.{call.kind}({options.axis}{', keepdim=True' * options.keepdims})"
    left = rank if options.keepdims else 0 if options.axis is None else rank - 1
    return _as_result(call, at_least_1d(call, text, left))


@form("topk", "sort", "argsort")
def _ordering(call: Call) -> str:
    options = call.options
    wanted = getattr(options, "ret_typ", "value" if call.kind == "sort" else "indices")
    if options.axis is None or wanted not in ("value", "indices"):
        raise Unwritable("it flattens its input, or gives more than its values or their places")
    text = f"{call.x()}.sort(dim={options.axis}{', descending=True' * (not options.is_ascend)}, stable=True)"
    if call.kind == "topk" and options.k > 0:
        text = f"{call.x()}.topk({options.k}, {options.axis}{', largest=False' * options.is_ascend})"
    return f"{text}.values" if wanted == "value" else _as_result(call, f"{text}.indices")


@form("_linalg_gemm2")
def _scaled_product(call: Call) -> str:
    if call.options.axis != -2:
        raise Unwritable("its matrices are not on the last axes")
    text = f"{call.x()}{'.mT' * call.options.transpose_a} @ {call.x(1)}{'.mT' * call.options.transpose_b}"
    return text + f" * {literal(call.options.alpha)}" * (call.options.alpha != 1)


@form("L2Normalization")
def _l2_normalization(call: Call) -> str:
    mode = call.options.mode
    axes = (1,) if mode == "channel" else tuple(range(1 if mode == "instance" else 2, call.like().dim()))
    return f"l2_normalize({call.x()}, {literal(axes)}, eps={literal(call.options.eps)})"


@form("softmax", "log_softmax")
def _softmax(call: Call) -> str:
    options, x = call.options, call.x()
    if options.temperature not in (None, 1):
        x = f"({x} / {literal(options.temperature)})"
    if call.result.dtype is not call.like().dtype:
        x = _as_result(call, x)
    if call.count == 2:
        return f"softmax_within({x}, {call.index(1)}, {options.axis})"
    return f"{x}.{call.kind}({options.axis})"


@form("SoftmaxActivation")
def _softmax_activation(call: Call) -> str:
    return f"{call.x()}.softmax({1 if call.options.mode == 'channel' else -1})"


@form("dot", "batch_dot")
def _product(call: Call) -> str:
    options = call.options
    if call.kind == "batch_dot" or call.like().dim() == call.like(1).dim() == 2:
        return f"{call.x()}{'.mT' * options.transpose_a} @ {call.x(1)}{'.mT' * options.transpose_b}"
    axes = [0 if options.transpose_a else -1], [-1 if options.transpose_b else 0]
    rank = call.like().dim() + call.like(1).dim() - 2
    return at_least_1d(call, f"torch.tensordot({call.all()}, {axes})", rank)


@form(
    *(
        f"_contrib_interleaved_matmul_{kind}_{part}"
        for kind in ("selfatt", "encdec")
        for part in ("qk", "valatt")
    )
)
def _attention(call: Call) -> str:
    heads, is_self = call.options.heads, "selfatt" in call.kind

    def part(at: int, parts: int, which: int) -> str:
        return f"heads_of({call.x(at)}, {heads}, {parts})[{which}]"

    if call.kind.endswith("valatt"):
        values = part(0, 3, 2) if is_self else part(0, 2, 1)
        return f"join_heads({call.x(1)} @ {values}, {heads})"
    call.hint = "scores"
    if is_self:
        return f"attention_scores(*heads_of({call.x()}, {heads}, 3)[:2])"
    return f"attention_scores({part(0, 1, 0)}, {part(1, 2, 0)})"


@form("where")
def _where(call: Call) -> str:
    condition = f"{call.x()}{'.bool()' * (call.like().dtype is not torch.bool)}"
    if (missing := call.result.dim() - call.like().dim()) > 0:
        condition += f"[:{', None' * missing}]"
    return f"torch.where({condition}, {call.x(1)}, {call.x(2)})"


@form("take", "pick")
def _look_up(call: Call) -> str:
    options = call.options
    if options.mode == "wrap":
        raise Unwritable("torch's indices do not wrap round")
    axis = options.axis % call.like().dim()
    text = f"{call.kind}({call.x()}, {call.index(1)}, {axis})"
    if call.kind == "take" or options.keepdims:
        return text
    return at_least_1d(call, f"{text}.squeeze({axis})", call.like().dim() - 1)


@form("gather_nd")
def _gather_nd(call: Call) -> str:
    return f"{call.x()}[{call.index(1)}.unbind()]"


@form("one_hot")
def _one_hot(call: Call) -> str:
    options, index = call.options, call.index(0)
    is_on = f"{index}[..., None] == torch.arange({options.depth}, device={call.sized()}.device)"
    return _as_result(
        call, f"torch.where({is_on}, {literal(options.on_value)}, {literal(options.off_value)})"
    )


@form("SequenceMask", "SequenceLast", "SequenceReverse")
def _sequence(call: Call) -> str:
    options, x = call.options, call.x()
    if call.kind == "SequenceMask":
        value = literal(options.value)
        return (
            x if call.count == 1 else f"fill_padding({x}, {call.index(1)}, {value}, time_dim={options.axis})"
        )
    if call.kind == "SequenceReverse":
        return f"{x}.flip(0)" if call.count == 1 else f"reverse_steps({x}, {call.index(1)})"
    if call.count == 1:
        return f"{x}[{':, ' * options.axis}-1]"
    return f"last_step({x}, {call.index(1)}, time_dim={options.axis})"


@form("_contrib_box_nms")
def _suppression(call: Call) -> str:
    options = call.options
    columns = options.id_index, options.score_index, options.coord_start, options.background_id
    if columns != (0, 1, 2, -1) or "center" in (options.in_format, options.out_format) or options.topk == 0:
        raise Unwritable("its rows are not class, score and corners")
    return (
        f"suppress_boxes({call.x()}, max_overlap={literal(options.overlap_thresh)}, "
        f"min_score={literal(options.valid_thresh)}, top={options.topk if options.topk > 0 else None}, "
        f"by_class={not options.force_suppress})"
    )


@form("_contrib_box_decode")
def _box_decode(call: Call) -> str:
    options, call.hint = call.options, "boxes"
    if options.format != "center" or options.clip > 0:
        raise Unwritable("its anchors are corners, or it clips their scales")
    stds = options.std0, options.std1, options.std2, options.std3
    return f"decode_boxes({call.all()}, {literal(stds)}).detach()"


@form("_contrib_MultiBoxPrior")
def _priors(call: Call) -> str:
    options, x, call.hint = call.options, call.sized(), "anchors"
    if tuple(options.offsets) != (0.5, 0.5):
        raise Unwritable("its anchors are not centred on the pixels")
    steps = (
        literal(tuple(options.steps)) if min(options.steps) > 0 else f"(1 / {x}.shape[2], 1 / {x}.shape[3])"
    )
    boxes = f"prior_boxes({x}, {literal(tuple(options.sizes))}, {literal(tuple(options.ratios))})"
    return f"around_each_pixel({x}, {boxes}, {steps}){'.clamp(0, 1)' * options.clip}"
