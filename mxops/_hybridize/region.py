"""What stands in for a module's call: it runs a capture if one admits the call, and otherwise the module."""

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from mxops._hybridize.kin import DECLINED, Kin
from mxops._loader import native

if TYPE_CHECKING:
    from mxops._hybridize.capture import Capture, Entrance

# A module whose calls keep differing, as one that counts them does, is captured no further.
_MOST_UNUSED, _MOST_CAPTURES, _MOST_FAILURES = 6, 32, 4


class Region:
    """Pickles name this class, and `Kin`, with their arguments."""

    NOT_CALLED = "it has not been called"

    def __init__(self, module: nn.Module, kin: Kin) -> None:
        self._module, self.kin = weakref.ref(module), kin
        self.entrances: list[Entrance] = []  # those that have admitted a call, the latest first
        self.reason: str | None = self.NOT_CALLED  # why the last call was not captured
        self._unused = 0
        # `Module.compile` uses the first. Copies and pickles drop it, and get it back through the second.
        vars(module).update(_compiled_call_impl=self, _replicate_for_data_parallel=self.replicate)

    def remove(self, module: nn.Module) -> nn.Module:
        del vars(module)["_compiled_call_impl"], vars(module)["_replicate_for_data_parallel"]
        return module

    def replicate(self) -> nn.Module:
        """DataParallel's replicas would call the original."""
        return self.remove(type(self.module)._replicate_for_data_parallel(self.module))

    @property
    def module(self) -> Any:
        return self._module()

    def __reduce__(self) -> tuple[Any, ...]:
        # A shallow copy of the module may have outlived it.
        return Region, (nn.Module() if self.module is None else self.module, self.kin)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module: Any = self._module()
        if torch.compiler.is_dynamo_compiling():
            return module._call_impl(*args, **kwargs)
        # Dynamo's guards would miss a global hook.
        has_hooks = _global_forward_hooks or _global_forward_pre_hooks
        if reason := "a global hook is registered" if has_hooks else native.objection_to_programs():
            self.reason = reason
            return module._call_impl(*args, **kwargs)
        entrances = self.entrances
        for entrance in entrances:
            if (result := entrance.run(module, args, kwargs)) is not DECLINED:
                self.reason, self._unused = None, 0
                if entrance is not entrances[0]:
                    self.entrances = [entrance, *(each for each in entrances if each is not entrance)]
                return result
        return self._call_anew(module, args, kwargs, [each.capture for each in entrances])

    def _call_anew(
        self, module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any], tried: "list[Capture]"
    ) -> Any:
        kin, kind, failure = self.kin, (len(args), *kwargs), None
        while True:
            for capture in [each for each in kin.captures if each not in tried]:
                if (result := (entrance := capture.entrance()).run(module, args, kwargs)) is not DECLINED:
                    self.entrances, self.reason = [entrance, *self.entrances], None
                    return result
                tried.append(capture)
            self.reason = kin.failures.get(kind) or self._why_no_more()
            if self.reason or (failure := self._capture(module, args, kwargs, len(tried))):
                break
        result = module._call_impl(*args, **kwargs)
        if failure:  # only now, since the fault may have been the arguments'
            self.reason = kin.failures[kind] = failure
        return result

    def _why_no_more(self) -> str | None:
        if self._unused >= _MOST_UNUSED or len(self.entrances) >= _MOST_CAPTURES:
            return "its calls keep differing in more than their sizes"
        if len(self.kin.failures) >= _MOST_FAILURES:
            return next(iter(self.kin.failures.values()))
        if not all(weight.is_cpu for weight in self.module.parameters()):
            return "it is not on the CPU"
        return None

    def _capture(
        self, module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any], known: int
    ) -> str | None:
        """Adds to the kin's captures, or says why not."""
        from mxops._hybridize.capture import capture_into  # Dynamo takes seconds to import

        self._unused += 1
        return capture_into(self.kin, known, module, args, kwargs)
