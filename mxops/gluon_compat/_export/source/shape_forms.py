"""Operators that rearrange, cut, join or make arrays. Sizes are written so that they stay free."""

from collections.abc import Sequence
from typing import Any

from mxops.gluon_compat._export.source.call import Call, Unwritable, form
from mxops.gluon_compat._export.source.steps import literal
from mxops.gluon_compat._graph.shapes import has_open_size
from mxops.gluon_compat._operators.classic.reshaping import _axis_range


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


def _sizes(call: Call, at: int = 0) -> list[str]:
    return [f"{call.sized(at)}.shape[{axis}]" for axis in range(call.like(at).dim())]


def _sliced(x: str, parts: dict[int, str]) -> str:
    parts = {axis: part for axis, part in parts.items() if part != ":"}
    return f"{x}[{_listed([parts.get(axis, ':') for axis in range(max(parts) + 1)])}]" if parts else x


def _bounds(begin: int | None, end: int | None, step: int | None = None) -> str:
    if step is not None and step < 0:
        raise Unwritable("torch slices only forwards")
    return f"{begin or ''}:{'' if end is None else end}{f':{step}' * (step not in (None, 1))}"


@form("_copy", "_copyto", moves=True)
def _identity(call: Call) -> str:
    return call.x()


def _decoded(source: list[str], codes: list[Any]) -> list[str]:
    """`target_sizes`, on sizes that are expressions. None drops an axis."""
    sizes: list[str] = []
    while codes:
        code, taken = codes.pop(0), 1
        if code == 0:
            sizes.append(source[0])
        elif code == -2:
            sizes, taken = sizes + source, len(source)
        elif code == -3:
            sizes, taken = [*sizes, f"{source[0]} * {source[1]}"], 2
        elif code == -4:
            parts = codes.pop(0), codes.pop(0)
            sizes += [f"{source[0]} // {max(parts)}" if part == -1 else str(part) for part in parts]
        elif code is not None:
            sizes.append(str(code))
        source = source[taken:]
    return sizes


def reshaped(call: Call, codes: Sequence[int | None]) -> str:
    x, step = call.x(), -1 if call.options.reverse else 1
    sizes = _decoded(_sizes(call)[::step], list(codes[::step]))[::step] or ["()"]
    if "-1" not in sizes and "shape" in (longest := max(reversed(sizes), key=len)):
        sizes[sizes.index(longest)] = "-1"
    return f"{x}.reshape({_listed(sizes)})"


@form("Reshape", moves=True)
def _reshape(call: Call) -> str:
    options = call.options
    older = [size or -1 for size in options.target_shape]
    return reshaped(call, options.shape or ([0, *older[1:]] if options.keep_highest else older))


@form("reshape_like", moves=True)
def _reshape_like(call: Call) -> str:
    options, ranks = call.options, (call.like().dim(), call.like(1).dim())
    own, other = (
        _axis_range(options.lhs_begin, options.lhs_end, ranks[0]),
        _axis_range(options.rhs_begin, options.rhs_end, ranks[1]),
    )
    if (own, other) != ((0, ranks[0]), (0, ranks[1])):
        sizes = _sizes(call)
        sizes[slice(*own)] = _sizes(call, 1)[slice(*other)]
        return f"{call.x()}.reshape({_listed(sizes)})"
    # As the prediction of SoftmaxOutput has it.
    source = call.node.inputs[0]
    while source[0].op and source[0].op.name in ("softmax", "Flatten"):
        source = source[0].inputs[0]
    is_idle = ranks == (2, 2) and source == call.node.inputs[1]
    return call.x() if is_idle else f"{call.x()}.reshape({call.sized(1)}.shape)"


@form("Flatten", moves=True)
def _flatten(call: Call) -> str:
    if call.like().dim() < 3:
        return call.x() + ".reshape(-1, 1)" * (call.like().dim() < 2)
    call.or_in_a_sequential("nn.Flatten")
    return f"{call.x()}.flatten(1)"


@form("expand_dims", moves=True)
def _expand_dims(call: Call) -> str:
    return f"{call.x()}.unsqueeze({call.options.axis})"


def at_least_1d(call: Call, text: str, rank: int) -> str:
    """MXNet's older interface has no arrays without an axis."""
    return f"{text}.reshape(1)" if rank == 0 and call.result.dim() else text


def dims(axes: Sequence[int]) -> str:
    return literal(axes[0] if len(axes) == 1 else tuple(axes))


@form("squeeze", moves=True)
def _squeeze(call: Call) -> str:
    axes = call.options.axis
    left = call.like().dim() - len(axes) if axes else call.like().squeeze().dim()
    return at_least_1d(call, f"{call.x()}.squeeze({dims(axes) if axes else ''})", left)


@form("transpose", moves=True)
def _transpose(call: Call) -> str:
    return f"{call.x()}.permute({_listed(call.options.axes or range(call.like().dim())[::-1])})"


@form("SwapAxis", moves=True)
def _swap_axes(call: Call) -> str:
    return f"{call.x()}.transpose({call.options.dim1}, {call.options.dim2})"


@form("reverse", moves=True)
def _reverse(call: Call) -> str:
    return f"{call.x()}.flip({dims(call.options.axis)})"


@form("tile", moves=True)
def _tile(call: Call) -> str:
    return f"{call.x()}.tile({_listed(call.options.reps)})"


@form("repeat", moves=True)
def _repeat(call: Call) -> str:
    options = call.options
    return (
        f"{call.x()}.repeat_interleave({options.repeats}{f', {options.axis}' * (options.axis is not None)})"
    )


@form("depth_to_space")
def _depth_to_space(call: Call) -> str:
    return f"depth_to_space({call.x()}, {call.options.block_size})"


@form("broadcast_to", "broadcast_axis", "broadcast_like", moves=True)
def _broadcast(call: Call) -> str:
    options, x = call.options, call.x()
    sizes: list[object] = [-1] * call.like().dim()
    if call.kind == "broadcast_to":
        sizes = [size or -1 for size in options.shape]
    elif call.kind == "broadcast_axis":
        for axis, size in zip(options.axis, options.size, strict=True):
            sizes[axis] = size
    elif options.lhs_axes is None or options.rhs_axes is None:
        return f"{x}.expand({call.sized(1)}.shape)"
    else:
        for own, other in zip(options.lhs_axes, options.rhs_axes, strict=True):
            sizes[own] = _sizes(call, 1)[other]
    return f"{x}.expand({_listed(sizes)})"


@form("Concat", "_rnn_param_concat")
def _concat(call: Call) -> str:
    return call.x() if call.count == 1 else f"torch.cat([{call.all()}], {call.options.dim})"


@form("stack")
def _stack(call: Call) -> str:
    return f"torch.stack([{call.all()}], {call.options.axis})"


@form("SliceChannel", "_split_v2", moves=True)
def _split(call: Call) -> str:
    options, x, count = call.options, call.x(), len(call.node.output_names)
    call.hint = "part"
    if call.kind == "_split_v2" and not options.sections and options.indices[0]:
        raise Unwritable("it leaves out the start of its axis")
    if count == 1:
        return f"{x}.squeeze({options.axis})" if options.squeeze_axis else x
    if options.squeeze_axis:
        return f"{x}.unbind({options.axis})"
    if call.kind == "SliceChannel":
        return f"{x}.chunk({count}, {options.axis})"
    return f"{x}.tensor_split({options.sections or literal(tuple(options.indices[1:]))}, {options.axis})"


@form("slice", moves=True)
def _slice(call: Call) -> str:
    options = call.options
    steps = options.step or [None] * len(options.begin)
    return _sliced(call.x(), dict(enumerate(map(_bounds, options.begin, options.end, steps))))


@form("slice_axis", moves=True)
def _slice_axis(call: Call) -> str:
    options = call.options
    if options.axis == -1 and call.like().dim() > 2:
        return f"{call.x()}[..., {_bounds(options.begin, options.end)}]"
    return _sliced(call.x(), {options.axis % call.like().dim(): _bounds(options.begin, options.end)})


@form("slice_like", moves=True)
def _slice_like(call: Call) -> str:
    rank, x = call.like().dim(), call.x()
    axes = [axis % rank for axis in call.options.axes or range(rank)]
    return _sliced(x, {axis: f": {_sizes(call, 1)[axis]}" for axis in axes})


@form("Crop")
def _crop(call: Call) -> str:
    options, text = call.options, call.x()
    sizes = _sizes(call, 1)[2:] if call.count == 2 else options.h_w
    for axis, size, offset in zip((2, 3), sizes, options.offset, strict=True):
        start = f"({_sizes(call)[axis]} - {size}) // 2" if options.center_crop else offset
        text += f".narrow({axis}, {start}, {size})"
    return text


@form("Pad")
def _pad(call: Call) -> str:
    options = call.options
    axes = range(call.like().dim() - 1, 1, -1)
    widths = tuple(width for axis in axes for width in options.pad_width[2 * axis : 2 * axis + 2])
    mode = {"edge": ', "replicate"', "reflect": ', "reflect"'}.get(options.mode)
    value = f", value={literal(float(options.constant_value))}" * bool(options.constant_value)
    return f"F.pad({call.x()}, {literal(widths)}{mode or value})"


@form("_contrib_BilinearResize2D")
def _resize(call: Call) -> str:
    options, x = call.options, call.x()
    size = literal((options.height, options.width))
    if options.mode == "like":
        size = f"{call.sized(1)}.shape[2:]"
    elif options.mode != "size":
        raise Unwritable("torch has no such rule for the new size")
    elif options.scale_height is not None:
        pairs = zip(_sizes(call)[2:], (options.scale_height, options.scale_width), strict=True)
        size = f"({_listed([f'int({old} * {literal(scale)})' for old, scale in pairs])})"
    return f'F.interpolate({x}, {size}, mode="bilinear", align_corners={options.align_corners})'


def _size_from_an_input(call: Call, axis: int) -> str:
    """Of a constant whose size the graph leaves open."""
    samples = call.facts.samples
    sizes = [sample[call.node, 0].shape[axis] for sample in samples]
    if len(set(sizes)) == 1:
        return str(sizes[0])
    for entry in call.facts.inputs:
        for at in range(samples[0][entry].dim()):
            if [sample[entry].shape[at] for sample in samples] == sizes:
                return f"{call.sized(entry)}.shape[{at}]"
    raise Unwritable("its size is that of no input")


@form("_zeros", "_ones", "_full")
def _constant(call: Call) -> str:
    sizes = list(map(str, call.result.shape))
    if has_open_size(call.node):
        sizes = [_size_from_an_input(call, axis) for axis in range(len(sizes))]
    shape = f"({_listed(sizes)}{',' * (len(sizes) == 1)})"
    if call.kind == "_full":
        return f"torch.full({shape}, {literal(float(call.options.value))}{call.placed()})"
    return f"torch.{'zeros' if call.kind == '_zeros' else 'ones'}({shape}{call.placed()})"


@form("zeros_like", "ones_like")
def _constant_like(call: Call) -> str:
    is_index = call.node.inputs[0] in call.facts.values and call.facts.values[call.node.inputs[0]].is_index
    return f"torch.{call.kind}({call.sized()}{f', dtype={call.result.dtype}' * is_index})"


@form("_arange", "_contrib_arange_like")
def _arange(call: Call) -> str:
    options, call.hint = call.options, "positions"
    if options.repeat != 1:
        raise Unwritable("torch's ranges do not repeat")
    start, like, end = options.start, "", ""
    if call.kind == "_arange":
        count, start = str(len(call.result)), 0 if options.stop is None else start
    elif options.axis is None:
        like = call.sized()
        count, end = f"{like}.numel()", f".reshape({like}.shape)"
    else:
        like, count = call.sized(), _sizes(call)[options.axis]
    is_float = call.result.is_floating_point()
    text = f"torch.arange({count}{call.placed(like)}){'.float()' * ('dtype' not in call.placed(like))}{end}"
    step, start = (literal(float(number) if is_float else int(number)) for number in (options.step, start))
    return text + f" * {step}" * (float(step) != 1) + f" + {start}" * (float(start) != 0)
