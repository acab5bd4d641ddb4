"""One call of a function, captured by Dynamo. All the private names of it that we use are here.

torch.compile would keep the result on the function's code, which all models share, and enter it through a
frame hook that costs as much as a small block. So we hold the guards and the rewritten function ourselves.
"""

import contextlib
import functools
import gc
import re
import threading
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._dynamo.convert_frame import compile_lock, fullgraph_capture
from torch._dynamo.hooks import Hooks
from torch._dynamo.utils import dynamo_timed, get_metrics_context
from torch.fx.experimental import _config as shape_config
from torch.utils._pytree import tree_leaves

from mxops._fusion.nodes import Uncapturable
from mxops._fusion.tracing import fakes_of
from mxops._hybridize.program import Program
from mxops._hybridize.witness import Trails

_SETTINGS = {
    "assume_static_by_default": False,
    "automatic_dynamic_shapes": False,
    "specialize_float": True,
    "record_runtime_overhead": False,
    "trace_numpy": False,  # which would give torch's answers for numpy's
    # Each of these would let some change go unseen.
    "skip_nnmodule_hook_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "use_recursive_dict_tags_for_guards": False,
    "skip_no_tensor_aliasing_guards_on_parameters": False,
}
# No program runs under a function mode or with gradients.
_RULED_OUT = {"DEFAULT_DEVICE", "AUTOGRAD_SAVED_TENSORS_HOOKS"}
# What rewritten functions call. Dynamo's own two are slow, since they hide from its frame hook.
_HELPERS = types.SimpleNamespace(
    **vars(torch._dynamo.utils) | {"call_size": torch.Tensor.size, "call_stride": torch.Tensor.stride}
)
lock = compile_lock


class Captured:
    """`run(*values)` does what the function did, for any values that `admits` by their names.

    The first value is a module. Where a witness of `trails` vouches for it, `admits_arguments` is enough.
    """

    def __init__(
        self,
        function: Any,
        values: Sequence[Any],
        free_attributes: Sequence[str],
        fixes_images: bool,
        lower: Callable[[Callable[..., Any], Sequence[Any]], Program],
    ) -> None:
        # Dynamo leaves names in the function's globals.
        scope = dict(function.__globals__)
        own = types.FunctionType(function.__code__, scope)
        with (
            _capturing(free_attributes),
            _fixing_images(values[1:3]) if fixes_images else contextlib.nullcontext(),
        ):
            output = fullgraph_capture(own, tuple(values))
            if (found := output.backend_input) is None:
                raise Uncapturable("it computes nothing")
            self.program = lower(found.graph_module.forward, fakes_of(found.graph_module))
            # Only now, since lowering may have assumed more about the sizes.
            result = output.graph_capture_output
            guards = result.build_guards(own.__code__)
            self.trails = Trails(values[0], scope)
            unwatched = Hooks(
                guard_filter_fn=lambda entries: [not _watch(each, self.trails) for each in entries]
            )
            self._on_arguments = result.build_guards(own.__code__, unwatched).guard_manager
            self.trails.close()
        # Python 3.11 crashes when it specializes a call of a builtin with more than 255 arguments.
        names = {found.backend_id: functools.partial(self.program.run)}
        names |= {name: _HELPERS for name, value in scope.items() if value is torch._dynamo.utils}
        self.run = types.FunctionType(result.bytecode, scope | names)
        self._guards, self.admits_arguments = guards.guard_manager, self._on_arguments.root.check
        # Dynamo takes a class's forward for fixed, and knows some objects only by their address.
        self._forwards = {type(each): type(each).forward for each in values[0].modules()}
        self._guarded = list(guards._weakrefs.values())

    def admits(self, values: dict[str, Any]) -> bool:
        return (
            self._guards.check(values)
            and all(kind.forward is forward for kind, forward in self._forwards.items())
            and all(each() is not None for each in self._guarded)
        )


def _watch(guard: Any, trails: Trails) -> bool:
    """Whether the guard can be left out while a witness sees no change."""
    if guard.guard_type == "NOT_PRESENT_IN_GENERIC_DICT" and isinstance(guard.value, threading.local):
        raise Uncapturable("it reads a thread-local default, and Dynamo would not see that being set")
    if guard.guard_type in _RULED_OUT or guard.orig_guard.name.startswith("L['places']"):
        return True
    other = getattr(guard.orig_guard.create_fn, "keywords", {}).get("source_b")
    return trails.add(guard.guard_type, [guard.orig_guard.name, *([other.name] if other else [])])


@contextlib.contextmanager
def _capturing(free_attributes: Sequence[str]) -> Iterator[None]:
    sources = ",".join(rf".*\.{re.escape(name)}$" for name in free_attributes)
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.enter_context(torch._dynamo.config.patch(_SETTINGS))
        stack.enter_context(torch.compiler.config.patch(dynamic_sources=sources))  # type: ignore[attr-defined]
        stack.enter_context(shape_config.patch(use_duck_shape=False))  # type: ignore[attr-defined]
        stack.enter_context(get_metrics_context())
        stack.enter_context(dynamo_timed("mxops.hybridize"))
        if gc.isenabled():  # it would take a quarter of the time
            gc.disable()
            stack.callback(gc.enable)
        yield


@contextlib.contextmanager
def _fixing_images(arguments: Any) -> Iterator[None]:
    """Their sizes, and any plain numbers, which tell a block of them."""
    images = [
        x
        for x in tree_leaves(arguments)
        if isinstance(x, torch.Tensor) and x.is_floating_point() and x.dim() > 3
    ]
    unmarked = [x for x in images if not any(name.startswith("_dynamo") for name in vars(x))]
    for x in unmarked:
        torch._dynamo.mark_static(x, list(range(1, x.dim())))
    try:
        with torch._dynamo.config.patch(specialize_int=True):
            yield
    finally:
        for x in unmarked:
            for name in [name for name in vars(x) if name.startswith("_dynamo")]:
                delattr(x, name)


def reason_for(error: Exception) -> str:
    if isinstance(error, Uncapturable):
        return str(error)
    first, *others = (str(error).strip() or type(error).__name__).splitlines()
    details = [
        line.partition("Explanation:")[2].split(". ")[0].rstrip(".")
        for line in others
        if "Explanation:" in line
    ]
    frames = getattr(error, "real_stack", None)
    return ":".join([first, *details[:1]]) + (
        f", at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    )
