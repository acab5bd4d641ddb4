"""How blocks get their prefixes."""

import threading
from typing import Any

from mxops.gluon_compat import name
from mxops.gluon_compat._core.scopes import NameManager
from mxops.gluon_compat.gluon.parameter import ParameterDict


class _Current(threading.local):
    value: "_BlockScope | None" = None


class _BlockScope:
    """Blocks and symbols that are made inside it are named after its block."""

    _current = _Current()

    def __init__(self, block: Any) -> None:
        self._block = block
        self._counter: dict[str, int] = {}
        self._entered: list[tuple[_BlockScope | None, name.Prefix]] = []

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._block, self._counter, self._entered = state["_block"], state["_counter"], []

    @staticmethod
    def create(prefix: str | None, params: ParameterDict | None, hint: str) -> tuple[str, ParameterDict]:
        """The full prefix and the dictionary of a new block."""
        scope = _BlockScope._current.value
        if prefix is None:
            prefix = (scope._next_name(hint) if scope else NameManager.current.get(None, hint)) + "_"
        if params is not None:
            own = ParameterDict(params.prefix, params)
        elif scope:
            parents = scope._block.params
            own = ParameterDict(parents.prefix + prefix, parents._shared)
        else:
            own = ParameterDict(prefix)
        return (scope._block.prefix if scope else "") + prefix, own

    def _next_name(self, hint: str) -> str:
        self._counter[hint] = self._counter.get(hint, 0) + 1
        return f"{hint}{self._counter[hint] - 1}"

    def __enter__(self) -> "_BlockScope":
        if not self._block._empty_prefix:
            symbol_names = name.Prefix(self._block.prefix)
            self._entered.append((self._current.value, symbol_names))
            self._current.value = self
            symbol_names.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        if not self._block._empty_prefix:
            self._current.value, symbol_names = self._entered.pop()
            symbol_names.__exit__(*error)
