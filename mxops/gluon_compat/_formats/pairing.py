"""Checks that the rows of a file of samples and of a file of labels belong together."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._formats.text import Block, Location


class _Skipped(NamedTuple):
    path: Path
    lines: np.ndarray
    rows: np.ndarray  # how many rows came before each line
    is_heading: bool


class Tally:
    """How many rows a reader took from a location, and which lines it skipped."""

    def __init__(self, location: Location) -> None:
        self.location, self.count, self.file_count = location, 0, 0
        self._file_start = 0
        self._skipped: list[_Skipped] = []

    def note(self, block: Block, rows: Block) -> None:
        if block.span.start == 1:
            self._file_start, self.file_count = self.count, self.file_count + 1
        if len(rows.lines) < len(block.span):
            lines = np.setdiff1d(block.span, rows.numbers, assume_unique=True)
            before = self.count + np.searchsorted(rows.numbers, lines)
            leading = lines[before == self._file_start]
            worded = (
                n for n, line in zip(block.numbers, block.lines, strict=True) if line.strip(' \t\n,;|"')
            )
            end = np.searchsorted(leading, max(set(leading).intersection(worded), default=0), "right")
            self._skipped += [
                _Skipped(block.path, lines[:end], before[:end], is_heading=True),
                _Skipped(block.path, lines[end:], before[end:], is_heading=False),
            ]
        self.count += len(rows.lines)

    def gaps(self) -> np.ndarray:
        """The number of skipped lines, other than headings, before each row and after the last."""
        rows = [part.rows for part in self._skipped if not part.is_heading]
        return np.bincount(np.concatenate([np.empty(0, np.int64), *rows]), minlength=self.count + 1)

    def skipped_before(self, rows: range) -> list[str]:
        """The last line skipped before the first of these rows that has any, or nothing."""
        found = [
            (row, -order, f"{part.path}, line {part.lines[np.searchsorted(part.rows, row, 'right') - 1]}")
            for order, part in enumerate(self._skipped)
            for row in part.rows[(rows.start <= part.rows) & (part.rows < rows.stop)][:1]
        ]
        return [min(found)[2]] if found else []


def check_pairs(data: Tally, labels: Tally, may_begin_with_header: bool = False) -> None:
    """Labels go by position, so a line that only one of the files skips may shift all that follow."""
    if data.count == labels.count:
        # Gaps in one file alone are spacing. In both, each may be a missing sample or label.
        excess = data.gaps() - labels.gaps()
        if excess.min() < 0 < excess.max():
            first, second = (
                tally.skipped_before(range(row, row + 1))[0]
                for tally, row in ((data, np.argmax(excess > 0)), (labels, np.argmax(excess < 0)))
            )
            raise MXNetError(
                f"{first} and {second} hold no values, at different rows, so the labels between them may be "
                "shifted; fill those lines in, or remove them"
            )
        return
    counts = f"{data.location} has {data.count} samples, but {labels.location} has {labels.count} labels"
    paired = range(min(data.count, labels.count))
    if skipped := data.skipped_before(paired) + labels.skipped_before(paired):
        raise MXNetError(
            f"{counts}. Skipped as a header, a comment or an empty row: {' and '.join(skipped)}. "
            "Give both files the same rows; a header of numbers counts as a row"
        )
    if may_begin_with_header and labels.count == data.count + 1:
        raise MXNetError(f"{counts}. The first may be the column numbers that pandas writes as a header")
    if labels.count < data.count or max(data.file_count, labels.file_count) > 1:
        raise MXNetError(counts)
    warnings.warn(f"{counts}; as in MXNet, the last ones are not used", stacklevel=3)
