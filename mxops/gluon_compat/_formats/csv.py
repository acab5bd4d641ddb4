"""Tables of numbers, as programs and spreadsheets save them."""

import csv
import itertools
import re
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._formats.pairing import Tally
from mxops.gluon_compat._formats.text import (
    Block,
    Location,
    files_at,
    first_misfit,
    is_heading,
    is_number,
    read_blocks,
    shown,
)

_SEPARATORS = ",;\t| "
_SAMPLED_LINES = 30
_MARKED = re.compile(r"[\d.,]*[.,][\d.,eE]*")
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WHOLE = re.compile(r"(?<![\d.])\d+(?![\d.])")


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return [cell.strip('"') for cell in line.split()]
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def _find_separator(lines: list[str], width: int) -> str:
    """The first that cuts a late line into `width` numbers. csv.Sniffer would cut at decimal commas."""
    for line, mark in itertools.product(reversed(lines), _SEPARATORS):
        cells = _cells(line.strip().rstrip(f"{mark} \t\x1a"), mark)
        fits = len(cells) == width and all(is_number(cell.replace(",", ".")) for cell in cells)
        if fits and (mark == "," or mark in line.strip()):
            return mark
    return next((mark for mark in ";\t|, " if mark in lines[-1].strip()), ",")  # for the error message


class _Table:
    """Reads one file, a block at a time."""

    def __init__(self, width: int, dtype: np.dtype, shape_name: str) -> None:
        self._width, self._dtype, self._shape_name = width, dtype, shape_name
        self._separator = ""
        self._has_begun = False
        self._decimal_mark = ""
        self._is_mark_certain = self._has_whole_numbers = False
        self._doubt: MXNetError | None = None

    def read(self, path: Path, tally: Tally) -> list[np.ndarray]:
        parts = []
        for block in read_blocks(path):
            tally.note(block, rows := self._rows_of(block))
            if rows.lines:
                parts.append(self._parse(rows))
        # Points are taken as decimal, unless the file also has the whole numbers that grouping would leave.
        if (
            self._doubt
            and not self._is_mark_certain
            and (self._decimal_mark == "," or self._has_whole_numbers)
        ):
            raise self._doubt
        return parts

    def _rows_of(self, block: Block) -> Block:
        """Without headings, comments, empty rows and trailing separators."""
        if not block.lines:
            return block
        self._separator = self._separator or _find_separator(block.lines[:_SAMPLED_LINES], self._width)
        padding = f"{self._separator} \t\n\x1a"
        blank = f'{padding}"' if self._width > 1 else padding  # a lone "" is a missing value
        block.lines = lines = [line.rstrip(padding) for line in block.lines]
        kept = [at for at, line in enumerate(lines) if line.strip(blank) and not line.startswith("# ")]
        if not self._has_begun:
            start = next((n for n, at in enumerate(kept) if not self._is_heading(lines[at])), len(kept))
            self._warn_of_doubtful_headings(block.select(kept[:start]))
            kept = kept[start:]
            self._has_begun = bool(kept)
            self._refuse_numbered_columns(block.select(kept[:_SAMPLED_LINES]))
        return block if len(kept) == len(lines) else block.select(kept)

    def _is_heading(self, line: str) -> bool:
        cells = _cells(line, self._separator)
        # A title such as "Sales in 2019" has a number for a cell where spaces separate.
        return is_heading(cells[:1] if self._separator == " " and len(cells) != self._width else cells)

    def _warn_of_doubtful_headings(self, headings: Block) -> None:
        for at, line in enumerate(headings.lines):
            cells = _cells(line, self._separator)
            if len(cells) == self._width and all(any(map(is_number, cell.split())) for cell in cells):
                cause = f"{shown(line)} is skipped as a header, though it has numbers in it"
                warnings.warn(str(headings.error(at, cause)), stacklevel=2)

    def _refuse_numbered_columns(self, start: Block) -> None:
        """pandas gives every float a point, so whole numbers above a column of them are out of place."""
        if len(start.lines) < 2 or self._width == 1:
            return
        if _cells(start.lines[0], self._separator) == [str(column) for column in range(self._width)]:
            columns = zip(*(_cells(line, self._separator) for line in start.lines[1:]), strict=False)
            if any(all(map(_MARKED.search, column)) for column in columns):
                cause = "it may be data, or the column numbers that pandas writes as a header"
                raise start.error(
                    0, f"{cause}; remove it (header=False), or if it is data, begin it with 0.0"
                )

    def _settle_decimal_mark(self, block: Block) -> None:
        """Turns decimal commas into points. They cannot occur unquoted between commas."""
        for at, line in enumerate(block.lines):
            if self._separator == "," and '"' in line:
                line = "|".join(_cells(line, ","))
            elif self._separator == ",":
                line = line.replace(",", "|")
            for mark in ".,":
                if mark in line:
                    self._decimal_mark = self._decimal_mark or mark
                    if mark != self._decimal_mark and all(
                        is_number(cell.replace(",", "").replace(".", ""))
                        for cell in _cells(block.lines[at], self._separator)
                    ):
                        cause = "the file's numbers have both points and commas; remove thousands separators"
                        raise block.error(at, cause)
            if not self._is_mark_certain and (self._decimal_mark == "," or self._separator == ";"):
                self._has_whole_numbers |= _WHOLE.search(line) is not None
                marked = _MARKED.findall(line) if self._decimal_mark and self._decimal_mark in line else []
                self._is_mark_certain = not all(map(_GROUPED.fullmatch, marked))
                if marked and not self._doubt:
                    cause = (
                        "may have a decimal mark or a thousands separator, and no other number tells which"
                    )
                    fix = "write the file with commas between values and decimal points"
                    self._doubt = block.error(at, f"{shown(marked[0])} {cause}; {fix}")
            if self._decimal_mark == "," and "," in line:
                cells = _cells(block.lines[at], self._separator)
                block.lines[at] = self._separator.join(cell.replace(",", ".") for cell in cells)

    def _parse(self, block: Block) -> np.ndarray:
        if self._separator != "," or any('"' in line for line in block.lines):
            self._settle_decimal_mark(block)
        try:
            delimiter = None if self._separator == " " else self._separator
            values = np.loadtxt(block.lines, delimiter=delimiter, comments=None, ndmin=2)
        except ValueError:
            values = np.empty(0)
        if values.shape != (len(block.lines), self._width):
            values = np.array([self._checked_cells(block, at) for at in range(len(block.lines))], np.float64)
        if self._dtype == np.int64 and 2**53 <= np.abs(values).max() < 2**64:  # beyond float64's integers
            rows = (self._checked_cells(block, at) for at in range(len(block.lines)))
            values = np.array([[int(Decimal(cell)) for cell in row] for row in rows], object)
        if (misfit := first_misfit(values, self._dtype)) is not None:
            at, column = divmod(misfit, self._width)
            raise block.error(
                at, f"{values[at, column]} in column {column + 1} does not fit in {self._dtype}"
            )
        return values.astype(self._dtype)

    def _checked_cells(self, block: Block, at: int) -> list[str]:
        cells = _cells(block.lines[at], self._separator)
        for column, cell in enumerate(cells, 1):
            if not is_number(cell):
                fault = f"is {shown(cell)}, not a number" if cell else "is empty; write 0 or nan there"
                raise block.error(at, f"column {column} {fault}")
        if len(cells) != self._width:
            may_be_decimal = self._separator == "," and self._width < len(cells) <= 2 * self._width
            raise block.error(
                at,
                f"it has {len(cells)} values, but {self._shape_name} asks for {self._width}"
                + (" (a comma inside a number counts as a separator)" if may_be_decimal else "")
                + (" (empty cells at the end do not count)" if len(cells) < self._width else ""),
            )
        return cells


def read_csv(
    location: Location, width: int, dtype: np.dtype, shape_name: str = "data_shape"
) -> tuple[np.ndarray, Tally]:
    """An array of shape (rows, width). An integer `dtype` drops fractions."""
    tally = Tally(location)
    parts = [
        part for path in files_at(location) for part in _Table(width, dtype, shape_name).read(path, tally)
    ]
    if not parts:
        raise MXNetError(f"{location} has no rows of numbers")
    return np.concatenate(parts), tally
