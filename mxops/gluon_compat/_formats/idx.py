"""The IDX files of bytes in which MNIST comes."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np


def read_idx(path: Path, rank: int) -> np.ndarray:
    """The file may be gzipped. A damaged one raises a ValueError that names it."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            header = file.read(4 * (1 + rank))
            if header[:4] != bytes([0, 0, 8, rank]) or len(header) < 4 * (1 + rank):
                raise ValueError(f"it does not begin like an IDX file of bytes with {rank} axes")
            shape = tuple(np.frombuffer(header[4:], ">u4").tolist())
            # In pieces, so that neither the header nor the compressed stream alone decides the allocation.
            size, content = math.prod(shape), bytearray()
            while len(content) <= size and (piece := file.read(1 << 20)):
                content += piece
        if len(content) != size:
            count = len(content) if len(content) < size else "too many"
            raise ValueError(f"it has {count} values for the shape {shape}")
        return np.frombuffer(content, np.uint8).reshape(shape)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
