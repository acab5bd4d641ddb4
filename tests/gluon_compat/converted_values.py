"""Holds exported operators against the operators themselves, on usual values and on extreme ones."""

import re

import torch

import mxops.gluon_compat as mx
from mxops.gluon_compat._core.modes import switched
from mxops.gluon_compat._export import checking, exporting
from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._graph.nodes import in_order

from convertible import has_numpy_operators

# Inputs that hold places, counts or coordinates, for which most numbers mean nothing.
PLACES = re.compile(r"ind(ex|ices)|.*(label|length|lengths|rois|im_info|matches|places)")
# Whether a long sum or product overflows on the way depends on its order, so these get nothing above 1e10.
ADDS_UP = re.compile(
    r"onvolution|FullyConnected|dot|matmul|gemm|syrk|trmm|trsm|einsum|sum|prod|mean|average|trace|fft|Pooling"
    r"|[a-z]Norm$|ROIAlign|RNN|Correlation|Sampler|Transformer|moments|_det"
)
# These weigh their inputs, some by 0, so which results an infinity makes NaN is not settled.
WEIGHS = re.compile(r"fft|ROIAlign|PSROI|Bilinear|Transformer|Deformable|RNN")
NEAR_LIMITS = {
    torch.float32: ([1e-30, 1e-20, 1e-9, 1e-6, 1e-3], [20, 88, 89.2, 300, 1e5, 1e10, 1e20, 3e38]),
    torch.float16: ([1e-7, 1e-4, 1e-3, 1e-2], [5, 11, 11.5, 20, 300, 2e4, 6e4]),
}


def _kinds_of_values(dtype):
    tiny, huge = NEAR_LIMITS[dtype]
    usual = [0, 0.5, 1, 1.3, 2, 2.5]
    return {
        "tiny": [0, *tiny],
        "large": huge[:4],
        "huge": huge,
        "mixed": [*tiny, *usual, *huge],
        "infinite": [*usual, *[torch.inf] * 3],
        "NaN": [*usual, torch.inf, torch.nan, torch.nan],
    }


def _holds_places(nodes):
    found = {source.name for n in nodes for role, (source, _) in n.named_inputs() if PLACES.fullmatch(role)}
    return found | {n.inputs[0][0].name for n in nodes if re.search("Embedding|ravel_", n.op.name)}


def _shaken(x):
    return x * (1 + 2 * torch.finfo(x.dtype).eps * torch.randn_like(x)) if x.is_floating_point() else x


class Sample:
    """One of the graphs that are exported together."""

    def __init__(self, title, symbol, arrays, dtype, for_onnx):
        nodes = [node for node in in_order(symbol._heads) if node.op]
        self.title, self.symbol, self.places = title, symbol, _holds_places(nodes)
        self.adds_up, self.weighs = (any(kind.search(n.op.name) for n in nodes) for kind in (ADDS_UP, WEIGHS))
        has_regions = any(n.op.name == "ROIPooling" for n in nodes)
        self.takes_maxima = has_regions or any(
            n.op.name == "Pooling" and n.setting("pool_type") == "max" and not n.setting("global_pool")
            for n in nodes
        )
        self.skips_nan = has_regions or (for_onnx and self.takes_maxima)  # as MXNet does
        tensors = {name: arrays[name].handle for name in symbol.list_inputs()}
        self.inputs = {name: x.to(dtype) if x.dtype is torch.float32 else x for name, x in tensors.items()}

    def expected(self, inputs):
        """None if the operator refuses them."""
        if self.skips_nan:
            inputs = {name: x.masked_fill(x.isnan(), -torch.inf) for name, x in inputs.items()}
        try:
            return checking._run(self.symbol, {name: mx.nd.NDArray(x.clone()) for name, x in inputs.items()})
        except (mx.MXNetError, ValueError):
            return None

    def drawn(self, values, is_signed):
        values = torch.tensor([value for value in values if not (self.adds_up and 1e10 < value < torch.inf)])

        def draw(x):
            signs = torch.randint(2, x.shape) * 2 - 1 if is_signed else 1
            return (values[torch.randint(len(values), x.shape)] * signs).to(x.dtype)

        return {
            name: draw(x) if x.is_floating_point() and name not in self.places else x
            for name, x in self.inputs.items()
        }

    def fault(self, inputs, results, wanted, is_random):
        if inputs is self.inputs or is_random or not any(map(torch.is_floating_point, inputs.values())):
            try:
                checking.difference(
                    self.symbol._heads, results, wanted, [torch.inf if is_random else 0] * len(wanted)
                )
            except mx.MXNetError as error:
                return str(error)
            return None
        for at, (result, want) in enumerate(zip(results, wanted, strict=True)):
            if result.shape != want.shape:
                return f"the shape {result.shape} for {want.shape}"
            if not (is_right := self._is_right(inputs, at, result.double(), want)).all():
                return f"{result[~is_right][:4].tolist()} for {want[~is_right][:4].tolist()}"
        return None

    def _is_right(self, inputs, at, result, want):
        """Each element by itself, as far as the last bits of the inputs decide it."""
        share = 4e-3 if want.dtype is torch.float16 else 1e-4
        least = torch.finfo(want.dtype).tiny if want.is_floating_point() else 0
        if self.weighs:
            least += 1e-6 * max(map(checking._scale, [want, *inputs.values()]))
        is_right = torch.isclose(result, want.double(), share, least, equal_nan=True)
        if self.weighs and not all(x.isfinite().all() for x in inputs.values()):
            is_right |= ~result.isfinite() | want.isnan()
        if self.adds_up:
            is_right |= result.isinf() & want.isnan()
        if self.takes_maxima:  # MXNet starts from the lowest finite number
            is_right |= (want == -torch.inf) & (result == torch.finfo(want.dtype).min)
        if not is_right.all():  # the file may be more exact
            wide = self.expected(
                {name: x.double() if x.is_floating_point() else x for name, x in inputs.items()}
            )
            if wide and wide[at].shape == want.shape:
                is_right |= torch.isclose(
                    result, wide[at].to(want.dtype).double(), share, least, equal_nan=True
                )
        for _ in range(8):
            if is_right.all():
                break
            shaken = self.expected({name: _shaken(x) for name, x in inputs.items()})
            if shaken and shaken[at].shape == want.shape:
                moved = (shaken[at].double() - want.double()).abs().nan_to_num(0, 0)
                is_right |= (result - want.double()).abs() <= 4 * moved
        return is_right


def convert_together(chosen, for_onnx, dtype=torch.float32):
    """Exports several samples as one graph, and checks it on their own inputs and on extreme ones."""
    with switched(numpy_shapes=any(map(has_numpy_operators, chosen))), torch.no_grad(), exporting._quietly():
        parts = [Sample(*sample, dtype, for_onnx) for sample in chosen]
        heads = [
            part.symbol(**{name: mx.sym.var(f"{name}_{at}") for name in part.inputs})
            if part.inputs
            else part.symbol
            for at, part in enumerate(parts)
        ]
        checkpoint = Checkpoint(mx.sym.Group([*heads, mx.sym.var("anchor") + 1]), {})

        def flat(inputs):
            named = {f"{name}_{at}": x for at, own in enumerate(inputs) for name, x in own.items()}
            return [named.get(name, torch.ones(1)).clone() for name in checkpoint.inputs]

        usual = [part.inputs for part in parts]
        run = (
            exporting.Job(checkpoint, for_onnx, {}, print).write(checkpoint.graph._heads, flat(usual), []).run
        )
        draws = [("usual", usual)] + [
            (kind, [part.drawn(values, is_signed) for part in parts])
            for kind, values in _kinds_of_values(dtype).items()
            for is_signed in ((False, True) if kind in ("tiny", "huge") else (True,))
        ]
        faults = {}
        for kind, inputs in draws:
            cases = list(map(_case, parts, inputs))
            results = iter(run(*flat([own for own, _, _ in cases])))
            for part, (own, wanted, is_random) in zip(parts, cases, strict=True):
                if fault := part.fault(own, [next(results) for _ in wanted], wanted, is_random):
                    faults.setdefault(part.title, {}).setdefault(kind, fault)
    assert not faults, "\n".join(f"{title}: {found}" for title, found in faults.items())


def _case(part, inputs):
    """The inputs or, if the operator refuses them, its usual ones; its results; and whether it drew any."""
    state = torch.get_rng_state()
    if (wanted := part.expected(inputs)) is None:
        inputs, wanted = part.inputs, part.expected(part.inputs)
    return inputs, wanted, not torch.equal(state, torch.get_rng_state())
