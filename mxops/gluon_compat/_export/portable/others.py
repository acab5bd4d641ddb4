"""The remaining operators that need another form, and those that have none."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._export.portable import recurrence
from mxops.gluon_compat._export.portable.table import Options, form, refuse
from mxops.gluon_compat._operators.table import OPERATORS

refuse(
    " ".join(name for name in OPERATORS if "update" in name) + " reset_arrays", "it is a step of an optimizer"
)
refuse("Custom", "it is Python code; write it with other operators, or cut the graph before it")
refuse(
    "_mxops_quantized_dense _mxops_quantized_embedding",
    "it needs mxops's kernels; convert the float checkpoint, and give the result to mxops.quantize",
)
refuse("_cvimdecode _cvimread", "it decodes a file; give the model pixels instead")
refuse("_sample_unique_zipfian", "it draws until it has enough, which only training needs")
refuse("_npi_share_memory", "an exported graph has no addresses")
refuse("_npi_insert_tensor", "numpy works out its order of elements")
refuse("_npi_eig _npi_eigvals", "it has to look at its values to refuse complex ones")
refuse(
    """_linalg_trsm _linalg_potrf _linalg_potri _linalg_inverse _linalg_slogdet _linalg_gelqf _linalg_syevd
    _npi_cholesky _npi_svd _npi_eigh _npi_eigvalsh _npi_pinv _npi_pinv_scalar_rcond _npi_solve _npi_tensorinv
    _npi_tensorsolve""",
    "ONNX has no solvers or factorizations",
    only_onnx=True,
)
refuse("_npi_lcm _npi_lcm_scalar", "ONNX has no common divisor", only_onnx=True)
refuse(
    " ".join(
        name
        for name in OPERATORS
        if name.startswith(("_random_", "_sample_", "_npi_")) and "pdf" not in name
        if any(kind in name for kind in ("gamma", "poisson", "binomial", "_npi_multinomial", "choice"))
    ),
    "ONNX cannot draw from that distribution",
    only_onnx=True,
)


def _own(name: str, o: Options, *inputs: Tensor | None) -> Any:
    attributes = {key: value for key, value in vars(o).items() if key != "for_onnx"}
    return OPERATORS[name].function(*inputs, **attributes)


@form("_eye", "_npi_eye")
def eye(o: Options) -> Tensor:
    return (torch.arange(o.N)[:, None] + o.k == torch.arange(o.M or o.N)).to(o.dtype)


@form("_npi_identity")
def identity(o: Options) -> Tensor:
    return torch.eye(o.shape[0], dtype=o.dtype)


@form("_npi_indices")
def indices(o: Options) -> Tensor:
    return torch.stack(torch.meshgrid(*map(torch.arange, o.dimensions), indexing="ij")).to(o.dtype)


@form("_random_randint")
def randint(o: Options) -> Tensor:
    return torch.randint(o.low, o.high, o.shape or (1,), dtype=o.dtype or torch.int32)


@form("_npi_unique")
def unique(o: Options, data: Tensor) -> tuple[Tensor, ...]:
    """ONNX Runtime has it for few dtypes."""
    if o.axis is not None and data.dim() > 1:
        raise MXNetError("unique along an axis cannot be converted: numpy sorts the rows")
    values, *others = _own("_npi_unique", o, data if data.is_floating_point() else data.long())
    return values.to(data.dtype), *others


@form("_npi_delete")
def delete(o: Options, data: Tensor, places: Tensor | None = None) -> Tensor:
    if places is None:
        return _own("_npi_delete", o, data)
    data, axis = (data.reshape(-1), 0) if o.axis is None else (data, o.axis)
    hits = (torch.arange(data.shape[axis])[:, None] == places.long().reshape(-1)).long().sum(1)
    return data.index_select(axis, (hits == 0).nonzero()[:, 0])


def _in_float64(name: str) -> None:
    """As torch works within them. The squares would overflow."""

    @form(name)
    def spread(o: Options, data: Tensor) -> Tensor:
        return _own(name, o, data.double()).to(o.dtype or data.dtype)


_in_float64("_npi_std")
_in_float64("_npi_var")


@form("_shuffle")
def shuffle(o: Options, data: Tensor) -> Tensor:
    return data.index_select(0, torch.rand(data.shape[0]).argsort())


@form("_sample_multinomial")
def multinomial(o: Options, data: Tensor) -> Tensor | tuple[Tensor, Tensor]:
    rows = data.reshape(-1, data.shape[-1])
    bounds, size = rows.cumsum(1), (*data.shape[:-1], *o.shape) or (1,)
    points = torch.rand(size).reshape(rows.shape[0], -1, 1) * bounds[:, None, -1:]
    drawn = (bounds[:, None, :-1] <= points).sum(2)
    classes = drawn.to(o.dtype).reshape(size)
    return (classes, rows.gather(1, drawn).log().reshape(size)) if o.get_prob else classes


@form("_npx_constraint_check")
def constraint_check(o: Options, x: Tensor) -> Tensor:
    """A file cannot raise, so it gives False instead."""
    return x.bool().all()


@form("RNN")
def rnn(o: Options, data: Tensor, parameters: Tensor, *others: Tensor | None) -> Tensor | tuple[Tensor, ...]:
    """ONNX Runtime's gates turn NaN into a number, so it is put back from the step at which it came in."""
    if not o.for_onnx:
        return _own("RNN", o, data, parameters, *others)
    state, cell, lengths = (*others, None, None)[:3]
    if o.mode.startswith("rnn") and state is not None and lengths is None and data.dtype is torch.float32:
        results: Any = recurrence.plain_layers(o, data, parameters, state)
    else:
        results = _own("RNN", o, data, parameters, *others)
    is_lost = data.isnan().any(2)
    for first in state, cell:
        is_lost = is_lost if first is None else is_lost | first.isnan().any(2).any(0)
    is_valid = torch.ones_like(is_lost) if lengths is None else torch.arange(data.shape[0])[:, None] < lengths
    so_far = (is_lost & is_valid).long().cumsum(0) > 0
    in_all = so_far[-1]
    output, *states = results if o.state_outputs else [results]
    output = output.masked_fill(((in_all if o.bidirectional else so_far) & is_valid)[..., None], torch.nan)
    return (output, *(x.masked_fill(in_all[:, None], torch.nan) for x in states)) if states else output


def _norm_in_float32(name: str) -> None:
    """Its weights are float32 whatever the data are, and ONNX wants one type."""

    @form(name)
    def norm(o: Options, data: Tensor, *weights: Tensor) -> Any:
        results = _own(name, o, data.to(weights[0].dtype), *weights)
        return (
            results.to(data.dtype)
            if isinstance(results, Tensor)
            else (results[0].to(data.dtype), *results[1:])
        )


for _name in "BatchNorm", "BatchNorm_v1", "_contrib_BatchNormWithReLU", "_contrib_SyncBatchNorm":
    _norm_in_float32(_name)


def _log_of_sum(logs: Tensor, axis: int) -> Tensor:
    """ONNX Runtime's own skips NaN."""
    top = logs.amax(axis)
    return top + (logs - top.unsqueeze(axis)).exp().sum(axis).log()


@form("CTCLoss")
def ctc_loss(o: Options, data: Tensor, label: Tensor, steps: Tensor | None, lengths: Tensor | None) -> Tensor:
    """The forward recursion, over the labels with a blank before and after each."""
    blank, padding = (0, 0) if o.blank_label == "first" else (data.shape[2] - 1, -1)
    label, never = label.long(), torch.tensor(-1e300, dtype=torch.float64)
    ends = (
        2
        * (((label == padding).long().cumsum(1) == 0).sum(1) if lengths is None else lengths.long())[:, None]
    )
    blanks = torch.full_like(label, blank)
    path = torch.cat([torch.stack([blanks, label.clamp(min=0)], 2).flatten(1), blanks[:, :1]], 1)

    def shifted(values: Tensor, count: int, fill: Tensor | int) -> Tensor:
        return torch.cat([torch.zeros_like(values[:, :count]) + fill, values[:, :-count]], 1)

    may_skip, places = path != shifted(path, 2, blank), torch.arange(path.shape[1])
    totals = ((places > 0).double() * never).expand_as(path)
    wide = data.double()
    for step, scores in enumerate((wide - _log_of_sum(wide, 2)[..., None]).unbind()):
        routes = torch.stack(
            [totals, shifted(totals, 1, never), shifted(totals, 2, never).where(may_skip, never)]
        )
        moved = _log_of_sum(routes, 0) + scores.gather(1, path).maximum(never)
        totals = moved if steps is None else moved.where(step < steps[:, None], totals)
    likelihood = _log_of_sum(totals.where((places == ends) | (places == ends - 1), never), 1)
    return (-likelihood).masked_fill(likelihood < never / 2, 0).to(data.dtype)


def _at(values: Sequence[Tensor], places: Sequence[int]) -> list[Tensor]:
    return [values[at] for at in places]


@form("_cond")
def cond(o: Options, *data: Tensor) -> tuple[Tensor, ...]:
    """Computes both branches."""
    places = o.cond_input_locs, o.then_input_locs, o.else_input_locs
    (holds,), then, otherwise = (graph(*_at(data, at)) for graph, at in zip(o.subgraphs, places, strict=True))
    return tuple(torch.where(holds.reshape(()).bool(), *pair) for pair in zip(then, otherwise, strict=True))


@form("_while_loop")
def while_loop(o: Options, *data: Tensor) -> tuple[Tensor, ...]:
    """Computes all `max_iterations` steps, and ignores those after the end."""
    (condition, body), values, steps = o.subgraphs, list(data), []
    goes_on, changing = torch.ones((), dtype=torch.bool), [o.func_input_locs[at] for at in o.func_var_locs]
    for _ in range(o.max_iterations):
        goes_on = goes_on & condition(*_at(values, o.cond_input_locs))[0].reshape(()).bool()
        results = body(*_at(values, o.func_input_locs))
        steps.append([result.where(goes_on, 0) for result in results[: o.num_out_data]])
        for at, value in zip(changing, results[o.num_out_data :], strict=True):
            values[at] = value.where(goes_on, values[at])
    return *map(torch.stack, zip(*steps, strict=True)), *_at(values, changing)
