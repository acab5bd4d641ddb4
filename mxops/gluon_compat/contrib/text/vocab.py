"""Numbers for tokens."""

from collections import Counter
from collections.abc import Iterable
from numbers import Integral
from typing import Any

__all__ = ["Vocabulary"]


class Vocabulary:
    """The unknown token is 0. Reserved tokens follow, then the counted ones by falling count and by name."""

    def __init__(
        self,
        counter: Counter | None = None,
        most_freq_count: int | None = None,
        min_freq: int = 1,
        unknown_token: Any = "<unk>",
        reserved_tokens: list | None = None,
    ) -> None:
        if min_freq <= 0:
            raise AssertionError(f"expected a positive min_freq, got {min_freq}")
        if counter is not None and not isinstance(counter, Counter):
            raise AssertionError(f"expected a collections.Counter, got {type(counter).__name__}")
        special = [unknown_token, *(reserved_tokens or ())]
        if repeated := [token for token, count in Counter(special).items() if count > 1]:
            raise AssertionError(f"{repeated[0]!r} occurs twice among unknown_token and reserved_tokens")
        self._unknown_token = unknown_token
        self._reserved_tokens = None if reserved_tokens is None else list(reserved_tokens)
        self._set_tokens(special)
        if counter:
            frequent = [
                t for t, count in counter.items() if count >= min_freq and t not in self._token_to_idx
            ]
            frequent.sort(key=lambda token: (-counter[token], token))
            self._set_tokens(special + frequent[:most_freq_count])

    def _set_tokens(self, tokens: Iterable) -> None:
        self._idx_to_token = list(tokens)
        self._token_to_idx = {token: index for index, token in enumerate(self._idx_to_token)}

    def __len__(self) -> int:
        return len(self._idx_to_token)

    @property
    def token_to_idx(self) -> dict[Any, int]:
        return self._token_to_idx

    @property
    def idx_to_token(self) -> list:
        return self._idx_to_token

    @property
    def unknown_token(self) -> Any:
        return self._unknown_token

    @property
    def reserved_tokens(self) -> list | None:
        return self._reserved_tokens

    def to_indices(self, tokens: Any) -> Any:
        """For a token or a list of them. A tuple is one token."""
        find = self._token_to_idx.get
        return [find(token, 0) for token in tokens] if isinstance(tokens, list) else find(tokens, 0)

    def to_tokens(self, indices: Any) -> Any:
        """For an index or a list of them."""
        return list(map(self._token_at, indices)) if isinstance(indices, list) else self._token_at(indices)

    def _token_at(self, index: Any) -> Any:
        if not isinstance(index, Integral) or not -len(self) <= int(index) < len(self):
            raise ValueError(f"expected an integer below {len(self)} as the index of a token, got {index!r}")
        return self._idx_to_token[int(index)]
