"""A module's call, captured for all arguments and modules that its guards admit."""

import functools
from collections.abc import Sequence
from typing import Any

from torch import nn

from mxops._hybridize import places
from mxops._hybridize.dynamo import Captured, lock, reason_for
from mxops._hybridize.kin import DECLINED, Kin
from mxops._hybridize.places import Path, Places, entry_of
from mxops._hybridize.program import program_of
from mxops._hybridize.witness import Witness


class Capture:
    def __init__(
        self,
        kin: Kin,
        module: nn.Module,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        containers: tuple[Path, ...],
    ) -> None:
        self.places = Places(kin.indices[0], containers) if containers else None
        values: list[Any] = [module, args, kwargs]
        if self.places:
            index, held = self.places.look_up(*values)
            values += [self.places, [entry_of(each, index) for each in held]]
        function = places.call_with_views if containers else places.call
        lower = functools.partial(program_of, skips_padding=kin.skips_padding)
        # Most programs keep to one size of image, and free sizes can make a capture twenty times as slow.
        fixes_images = kin.has_images and not containers and len(kin.captures) < 2
        self.captured = Captured(function, values, [path[-1] for path in kin.indices], fixes_images, lower)

    def entrance(self) -> "Entrance":
        return Entrance(self)


class Entrance:
    """One module's way into a capture."""

    _LONGEST_WAIT = 256

    def __init__(self, capture: Capture) -> None:
        self.capture, self._captured, self._places = capture, capture.captured, capture.places
        self._witness: Witness | None = None
        # A new witness costs as much as many checks, so a module that keeps changing seldom gets one.
        self._calls_to_wait = self._wait = 2

    def run(self, module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The call's result, or DECLINED if nothing was done."""
        captured, own, witness = self._captured, self._places, self._witness
        values = {"module": module, "args": args, "kwargs": kwargs}
        if own:
            try:
                index, containers = own.look_up(module, args, kwargs)
                entries = [entry_of(each, index) for each in containers]
            except (LookupError, AttributeError, TypeError):
                return DECLINED
            values["places"], values["entries"] = own, entries
        if witness and witness.sees_no_change():
            if not captured.admits_arguments(values):
                return DECLINED
        elif not self._admits(module, values):
            return DECLINED
        if not own:
            return captured.run(module, args, kwargs)
        result, assigned = captured.run(module, args, kwargs, own, entries)
        for number, entry in assigned:
            containers[number][index] = entry
        return result

    def _admits(self, module: nn.Module, values: dict[str, Any]) -> bool:
        self._witness = None
        if not self._captured.admits(values):
            return False
        self._calls_to_wait -= 1
        if self._calls_to_wait <= 0:
            self._calls_to_wait = self._wait = min(4 * self._wait, self._LONGEST_WAIT)
            witness = self._captured.trails.witness(module)
            self._witness = (
                witness if self._captured.admits(values) else None
            )  # another thread may be at work
        return True


def capture_into(
    kin: Kin, known: int, module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]
) -> str | None:
    """Unless another thread has added to the `known` captures meanwhile. Returns why it could not."""
    if kin.stack > 2 and places.find_containers(args, kwargs, kin.stack):
        return "its blocks are captured one by one"
    containers = places.find_containers(args, kwargs, kin.count) if kin.indices else ()
    reason = None
    with lock:
        for viewed in dict.fromkeys([containers, ()]):
            try:
                if len(kin.captures) == known:
                    kin.captures.append(Capture(kin, module, args, kwargs, viewed))
                return None
            except Exception as error:  # whatever Dynamo raises, the module itself still runs
                reason = reason_for(error)
    return reason
