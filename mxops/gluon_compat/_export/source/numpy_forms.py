"""The operators of `mx.np`. Most are written as their classic twins are."""

from mxops.gluon_compat._export.source import layer_forms, math_forms  # noqa: F401
from mxops.gluon_compat._export.source.call import FORMS, MOVES, Call, Unwritable, form
from mxops.gluon_compat._export.source.shape_forms import dims, reshaped
from mxops.gluon_compat._export.source.steps import literal
from mxops.gluon_compat._operators.table import OPERATORS

_TWINS = {
    "_np_copy": "_copy",
    "_np_max": "max",
    "_np_min": "min",
    "_np_squeeze": "squeeze",
    "_np_sum": "sum",
    "_np_transpose": "transpose",
    "_npi_absolute": "abs",
    "_npi_add": "broadcast_add",
    "_npi_add_scalar": "_plus_scalar",
    "_npi_less": "broadcast_lesser",
    "_npi_less_equal": "broadcast_lesser_equal",
    "_npi_less_equal_scalar": "_lesser_equal_scalar",
    "_npi_less_scalar": "_lesser_scalar",
    "_npi_multiply": "broadcast_mul",
    "_npi_multiply_scalar": "_mul_scalar",
    "_npi_rsubtract_scalar": "_rminus_scalar",
    "_npi_rtrue_divide_scalar": "_rdiv_scalar",
    "_npi_subtract": "broadcast_sub",
    "_npi_subtract_scalar": "_minus_scalar",
    "_npi_true_divide": "broadcast_div",
    "_npi_true_divide_scalar": "_div_scalar",
    "_npx_relu": "relu",
    "_npx_sigmoid": "sigmoid",
}
_NAMED_ALIKE = """arange arccos arccosh arcsin arcsinh arctan arctanh argmax argmin ceil cos cosh equal
    equal_scalar exp expm1 fix floor greater greater_equal greater_equal_scalar greater_scalar log log10 log1p
    log2 logical_not mean mod mod_scalar negative not_equal not_equal_scalar ones power power_scalar
    reciprocal rmod_scalar rpower_scalar sign sin sinh sqrt square stack tan tanh trunc zeros"""
_TWINS |= {f"_npi_{name}": name if name in OPERATORS else f"_{name}" for name in _NAMED_ALIKE.split()}


def _write_as(name: str, twin: str) -> None:
    op = OPERATORS[twin]

    @form(name, moves=op in MOVES)
    def write(call: Call) -> str:
        if getattr(call.options, "initial", None) is not None:
            raise Unwritable("torch's reductions have no first value")
        call.kind = op.name
        vars(call.options).update(op.defaults | vars(call.options))
        return FORMS[op](call)


@form("_np_reshape", moves=True)
def _reshape(call: Call) -> str:
    return f"{call.x()}.reshape({', '.join(map(str, call.options.newshape)) or '()'})"


@form("_npx_reshape", moves=True)
def _reshape_by_codes(call: Call) -> str:
    classic = {-2: 0, -3: None, -4: -2, -5: -3, -6: -4}
    return reshaped(call, [classic.get(code, code) for code in call.options.newshape])


@form("_np_moveaxis", moves=True)
def _move_axis(call: Call) -> str:
    return f"{call.x()}.movedim({dims(call.options.source)}, {dims(call.options.destination)})"


@form("_npi_flip", moves=True)
def _flip(call: Call) -> str:
    return f"{call.x()}.flip({dims(call.options.axis or range(call.like().dim()))})"


@form("_npi_broadcast_to", moves=True)
def _broadcast(call: Call) -> str:
    return f"{call.x()}.expand({', '.join(str(max(size, -1)) for size in call.options.shape)})"


@form("_npi_tril")
def _lower_triangle(call: Call) -> str:
    return f"{call.x()}.tril({call.options.k or ''})"


@form("_npi_concatenate")
def _concatenate(call: Call) -> str:
    if call.options.axis is None:
        raise Unwritable("it flattens its inputs")
    return f"torch.cat([{call.all()}], {call.options.axis})"


@form("_npi_full_like")
def _full_like(call: Call) -> str:
    dtype = f", dtype={call.result.dtype}" * (call.result.dtype is not call.like().dtype)
    return f"torch.full_like({call.x()}, {literal(call.options.fill_value)}{dtype})"


@form("_npi_where", "_npi_where_lscalar", "_npi_where_rscalar")
def _where(call: Call) -> str:
    choices = [call.x(1), call.x(2) if call.count == 3 else literal(call.options.scalar)]
    first, second = choices[::-1] if call.kind.endswith("lscalar") else choices
    return f"torch.where({call.x()}{'.bool()' * call.like().is_floating_point()}, {first}, {second})"


@form("_npi_matmul", "_np_dot")
def _product(call: Call) -> str:
    if call.kind == "_np_dot" and not (call.like().dim() and 0 < call.like(1).dim() < 3):
        raise Unwritable("at these ranks it is no matrix product")
    return f"{call.x()} @ {call.x(1)}"


for _name, _twin in _TWINS.items():
    _write_as(_name, _twin)
