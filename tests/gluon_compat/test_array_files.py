"""nd.save and nd.load: files that real MXNet wrote, damaged files, and writes that fail."""

import os
import stat
import struct
from pathlib import Path

import numpy as np
import pytest

import mxops.gluon_compat as mx
from mxops.gluon_compat import nd
from mxops.gluon_compat._formats.atomic import replacing

CHECKPOINTS = Path(__file__).parent / "checkpoints"
STEMS = [f"{version}_{kind}" for version in ("v100", "v191") for kind in ("dict", "list", "sparse")]
SPARSE = (CHECKPOINTS / "v191_sparse.nd").read_bytes()


@pytest.mark.parametrize("stem", [*STEMS, "v100_zero_rows", "v191_npshape"])
def test_mxnets_files_load_and_are_saved_again_byte_for_byte(stem, tmp_path):
    with mx.np_shape(stem == "v191_npshape"):
        loaded = nd.load(CHECKPOINTS / f"{stem}.nd")
        nd.save(tmp_path / "again", loaded)
    assert isinstance(loaded, list) == stem.endswith("list")
    named = loaded if isinstance(loaded, dict) else {f"arr_{i}": array for i, array in enumerate(loaded)}
    for key, want in np.load(CHECKPOINTS / f"{stem}.npz").items():
        name, _, part = key.partition(".")
        got = getattr(named[name], part) if part else named[name]
        np.testing.assert_array_equal(got.asnumpy(), want, strict=True)
    assert (tmp_path / "again").read_bytes() == (CHECKPOINTS / f"{stem}.nd").read_bytes()


@pytest.mark.parametrize("version", ["v100", "v191"])
def test_a_file_of_nothing(version):
    assert nd.load(CHECKPOINTS / f"{version}_nothing.nd") == []


def test_numpy_shapes_need_their_scope():
    with pytest.raises(mx.MXNetError, match="v191_npshape.nd.*np_shape"):
        nd.load(CHECKPOINTS / "v191_npshape.nd")


def test_rank_0_is_saved_as_one_element_and_bfloat16_as_itself(tmp_path):
    nd.save(tmp_path / "file", [nd.array(3.0), nd.ones(2, dtype="bfloat16")])
    scalar, half = nd.load(tmp_path / "file")
    assert scalar.asnumpy().tolist() == [3] and half.asnumpy().tobytes() == b"\x80\x3f" * 2


def test_every_truncation_is_reported():
    for length in range(len(SPARSE)):
        with pytest.raises(mx.MXNetError, match="truncated"):
            nd.load_frombuffer(SPARSE[:length])


@pytest.mark.parametrize("byte", [0x00, 0x7F, 0xFF])
def test_any_damaged_byte_gives_an_error_or_arrays(byte):
    refused = 0
    for position in range(len(SPARSE)):
        try:
            nd.load_frombuffer(SPARSE[:position] + bytes([byte]) + SPARSE[position + 1 :])
        except mx.MXNetError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    "offset,layout,value,cause",
    [
        (0x00, "Q", 7, "not a file of MXNet arrays"),
        (0x10, "Q", 2**60, "truncated"),  # the number of arrays
        (0x1C, "i", 3, "storage type 3"),
        (0x20, "i", 2**30, "damaged"),  # a rank
        (0x24, "q", 2**40, "truncated"),  # the number of stored values
        (0x30, "q", -5, "shape"),
        (0x48, "i", 99, "dtype 99"),
        (0x98, "q", 8, "indptr"),
        (0xC0, "q", 4, "out of range"),  # a column
        (0x17C, "q", 5, "out of range"),  # a row
        (0x2BC, "Q", 4, "4 names"),
        (0x2C4, "Q", 2**50, "truncated"),  # the length of a name
    ],
)
def test_damage_is_named(offset, layout, value, cause, tmp_path):
    contents = bytearray(SPARSE)
    struct.pack_into(f"<{layout}", contents, offset, value)
    (tmp_path / "broken.nd").write_bytes(contents)
    with pytest.raises(mx.MXNetError, match=f"broken.nd.*{cause}"):
        nd.load(tmp_path / "broken.nd")


def test_missing_paths_are_named(tmp_path):
    with pytest.raises(mx.MXNetError, match="absent"):
        nd.load(tmp_path / "absent")
    with pytest.raises(mx.MXNetError, match="absent"):
        nd.save(tmp_path / "absent" / "file", [])


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["file"]


def test_saving_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch()
    target.chmod(0o640)
    link.symlink_to(target)
    nd.save(link, nd.ones(2))
    assert link.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o640
    assert nd.load(target)[0].shape == (2,)
