"""Lines and numbers of the text files that hold data sets."""

import codecs
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mxops.gluon_compat._core.errors import MXNetError

Location = str | os.PathLike

_BLOCK_SIZE = 1 << 20
_NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_MISSING = re.compile(r"n/?a|null|none|nil|missing|true|false|#N/A|#[A-Z/0]+[!?]", re.IGNORECASE)


@dataclass
class Block:
    """Consecutive lines of a file, less the blank ones, with their line numbers."""

    path: Path
    lines: list[str]
    numbers: list[int]
    span: range  # the numbers of all its lines, before any were left out

    def error(self, index: int, cause: str) -> MXNetError:
        return MXNetError(f"{self.path}, line {self.numbers[index]}: {cause}")

    def select(self, indices: list[int] | range) -> "Block":
        lines, numbers = [self.lines[at] for at in indices], [self.numbers[at] for at in indices]
        return Block(self.path, lines, numbers, self.span)


def files_at(location: Location) -> list[Path]:
    """A file, the files in a folder by name, or several of those joined by semicolons."""
    whole = os.fspath(location)
    found = []
    for name in [whole] if os.path.exists(whole) else whole.strip(";").split(";"):
        path = Path(name.removeprefix("file://"))
        if not name or not path.exists():
            note = "; only local files can be read" if "://" in name else ""
            raise MXNetError(f"there is no file or folder {name!r}{note}")
        if path.is_dir():
            # Spark and Hadoop leave _SUCCESS and .crc files among the parts.
            found += sorted(item for item in path.iterdir() if item.is_file() and item.name[0] not in "._")
        else:
            found.append(path)
    return found


def read_blocks(path: Path) -> Iterator[Block]:
    """Bytes that are not text become U+FFFD, which is harmless in a heading and an error in a number."""
    try:
        with path.open("rb") as file:
            is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        with path.open(encoding="utf-16" if is_utf16 else "utf-8-sig", errors="replace") as file:
            first = 1
            while lines := file.readlines(_BLOCK_SIZE):
                span = range(first, first + len(lines))
                block, first = Block(path, lines, list(span), span), span.stop
                if "\0" in "".join(lines):
                    raise block.error(
                        next(at for at, line in enumerate(lines) if "\0" in line),
                        "it has zero bytes, so the file is binary, compressed, or in an unknown encoding; "
                        "save it as UTF-8 text",
                    )
                if any(map(str.isspace, lines)):
                    block = block.select([at for at, line in enumerate(lines) if not line.isspace()])
                yield block
    except OSError as error:
        raise MXNetError(f"cannot read {path}: {error.strerror}") from None


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def is_heading(cells: list[str]) -> bool:
    """Whether they are names or a title, as opposed to a row of data with faults in it."""
    if any(is_number(cell.replace(",", ".")) or _MISSING.fullmatch(cell) for cell in cells):
        return False
    return any(cell[:1].isalpha() or cell[:1] in ("#", "_", "\ufffd") for cell in cells)


def shown(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:37]}...")


def first_misfit(values: np.ndarray, dtype: np.dtype) -> int | None:
    """The flat index of the first value that is beyond the range of `dtype`."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            misfits = np.isinf(values.astype(dtype)) & np.isfinite(values)
    else:
        limits = np.iinfo(dtype)
        misfits = ~((values >= limits.min) & (values < limits.max + 1))
    return int(misfits.argmax()) if misfits.any() else None
