"""A module's call, captured for all arguments and modules that its guards admit."""

import functools
from collections.abc import Sequence
from typing import Any

from torch import nn

from mxops._hybridize import places
from mxops._hybridize.dynamo import Captured, lock, reason_for
from mxops._hybridize.places import Path, Places, entry_of, holder_of, index_of
from mxops._hybridize.program import program_of
from mxops._hybridize.region import DECLINED, Kin




class Capture:
    def __init__(
        self,
        module: nn.Module,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        indices: list[Path],
        containers: tuple[Path, ...],
        skips_padding: bool,
    ) -> None:
        self._places = Places(indices[0], containers) if containers else None
        values: list[Any] = [module, args, kwargs]
        if self._places:
            index, held = self._look_up(self._places, *values)
            values += [self._places, [entry_of(each, index) for each in held]]
        function = places.call_with_views if containers else places.call
        lower = functools.partial(program_of, skips_padding=skips_padding)
        self._captured = Captured(function, values, [path[-1] for path in indices], lower)
        self.program = self._captured.program

    @staticmethod
    def _look_up(own: Places, module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[int, list[Any]]:
        containers = [getattr(holder_of(path, args, kwargs), path[-1]) for path in own.containers]
        return index_of(module, own.index), containers

    def run(self, module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The call's result, or DECLINED if nothing was done."""
        captured, own = self._captured, self._places
        values = {"module": module, "args": args, "kwargs": kwargs}
        if own is None:
            return captured.run(module, args, kwargs) if captured.admits(values) else DECLINED
        try:
            index, containers = self._look_up(own, module, args, kwargs)
            entries = [entry_of(each, index) for each in containers]
        except (LookupError, AttributeError, TypeError):
            return DECLINED
        values["places"], values["entries"] = own, entries
        if not captured.admits(values):
            return DECLINED
        result, assigned = captured.run(module, args, kwargs, own, entries)
        for number, entry in assigned:
            containers[number][index] = entry
        return result


def capture_into(kin: Kin, known: int, module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> str | None:
    """Unless another thread has added to the `known` captures meanwhile. Returns why it could not."""
    if not all(weight.is_cpu for weight in module.parameters()):
        return "it is not on the CPU"
    if kin.stack > 2 and places.find_containers(args, kwargs, kin.stack):
        return "its blocks are captured one by one"
    containers = places.find_containers(args, kwargs, kin.length) if kin.indices else ()
    reason = None
    with lock:
        for viewed in dict.fromkeys([containers, ()]):
            try:
                if len(kin.captures) == known:
                    kin.captures.append(Capture(module, args, kwargs, kin.indices, viewed, kin.skips_padding))
                return None
            except Exception as error:  # whatever Dynamo raises, the module itself still runs
                reason = reason_for(error)
    return reason
