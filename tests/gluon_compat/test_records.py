"""RecordIO files: MXNet's own, damaged ones, saving, sharing a reader, and the text files beside them."""

import gc
import os
import pickle
import shutil
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mxops.gluon_compat as mx
from mxops.gluon_compat import recordio
from mxops.gluon_compat._formats import listings, pictures

from differential import HERE

CHECKPOINTS = HERE / "checkpoints"
MAGIC = bytes.fromhex("0a23d7ce")
RECORDS = [bytes([key]) * key * 4 + MAGIC * (key % 3) + b"end" for key in range(40)]


def indexed(path, flag="r"):
    return recordio.MXIndexedRecordIO(path.with_suffix(".idx"), path, flag)


@pytest.fixture
def path(tmp_path):
    writer = indexed(tmp_path / "data.rec", "w")
    for key, record in enumerate(RECORDS):
        writer.write_idx(key, record)
    writer.close()
    return tmp_path / "data.rec"


@pytest.mark.parametrize("version", ["v100", "v191"])
def test_records_of_mxnet_are_read_and_written_back_byte_for_byte(version, tmp_path):
    source, expected = CHECKPOINTS / f"{version}_records.rec", np.load(CHECKPOINTS / f"{version}_records.npz")
    reader, writer = indexed(source), indexed(tmp_path / "copy.rec", "w")
    assert reader.keys == expected["keys"].tolist()
    for key in reader.keys:
        header, payload = recordio.unpack(reader.read_idx(key))
        assert np.ravel(header.label).tolist() == expected[f"label_{key}"].ravel().tolist()
        assert payload == expected[f"payload_{key}"].tobytes()
        writer.write_idx(key, reader.read_idx(key))
    writer.close()
    for suffix in (".rec", ".idx"):
        assert (tmp_path / f"copy{suffix}").read_bytes() == source.with_suffix(suffix).read_bytes()


@pytest.mark.parametrize("workers", [0, 2])
def test_images_of_mxnet_come_through_a_loader(workers):
    dataset = mx.gluon.data.vision.ImageRecordDataset(CHECKPOINTS / "v191_images.rec")
    batches = list(mx.gluon.data.DataLoader(dataset, 1, num_workers=workers))
    expected = np.load(CHECKPOINTS / "v191_images.npz")
    for column, name in zip(zip(*batches), ("images", "labels")):
        np.testing.assert_array_equal(mx.nd.concat(*column, dim=0).asnumpy(), expected[name])


def part(kind, length, body=b""):
    return MAGIC + struct.pack("<I", kind << 29 | length) + body


@pytest.mark.parametrize(
    "content,cause",
    [
        (b"not records at all", "magic number"),
        (MAGIC + b"\1", "file ends at 5"),
        (part(0, 2**29 - 1, b"abcd"), "536870911 bytes, but the file ends at 12"),
        (part(1, 4, b"abcd"), "file ends at 12"),
        (part(3, 0), "out of order"),
        (part(1, 0) + part(0, 0), "out of order"),
    ],
)
def test_a_damaged_file_is_named_with_the_cause(tmp_path, content, cause):
    (bad := tmp_path / "bad.rec").write_bytes(content)
    with pytest.raises(mx.MXNetError, match=rf"bad\.rec.*{cause}"):
        recordio.MXRecordIO(bad, "r").read()
    with pytest.raises(mx.MXNetError, match=rf"bad\.rec.*{cause}"):
        mx.io.ImageRecordIter(path_imgrec=bad, data_shape=(3, 2, 2), batch_size=1)


@pytest.mark.parametrize("offset", [4, 10**6, 10**30])
def test_an_index_that_points_nowhere(path, offset):
    path.with_suffix(".idx").write_text(f"0\t{offset}\n")
    with pytest.raises(mx.MXNetError, match=rf"data\.rec.*at byte {offset},"):
        indexed(path).read_idx(0)


@pytest.mark.parametrize("record", [b"short", struct.pack("<IfQQ", 2**31, 0, 0, 0)])
def test_a_record_too_short_for_its_header(record):
    with pytest.raises(mx.MXNetError, match="too short"):
        recordio.unpack(record)


# For each way to end, whether it is a clean one.
ENDINGS = {
    "write()": True,
    "write(); os.fork() or sys.exit(); os.wait()": True,
    "write(); os.fork() or os._exit(writers[-1].close() or 0); os.wait()": True,
    "in_worker(write)": True,
    # Later Pythons no longer tell a worker's finalizers of its exception.
    "in_worker(lambda: [write(), 1 / 0])": sys.version_info >= (3, 12, 4),
    "write(); raise KeyError": False,
    "write(); os.kill(os.getpid(), 15)": False,
    "write(); os.kill(os.getpid(), 9)": False,
    "write(); os._exit(0)": False,
}
NEVER_CLOSED = """
import gc, multiprocessing, os, sys, mxops.gluon_compat as mx
writers = []
def write():
    for name in "absent", "empty", "old":
        writers.append(mx.recordio.MXIndexedRecordIO(f"{name}.idx", f"{name}.rec", "w"))
        writers[-1].write_idx(0, b"new")
def in_worker(target):
    (worker := multiprocessing.get_context("fork").Process(target=target)).start()
    worker.join()
gc.freeze()  # for quick exits
for number, ending in enumerate(sys.argv[1:]):
    if not os.fork():
        os.chdir(str(number))
        exec(ending)
        break
    os.wait()
"""


def test_a_writer_that_is_never_closed_loses_neither_new_records_nor_old_ones(path):
    folders = [path.parent / str(number) for number in range(len(ENDINGS))]
    for folder in folders:
        folder.mkdir()
        (folder / "empty.rec").touch()
        for suffix in ".rec", ".idx":
            shutil.copy(path.with_suffix(suffix), folder / f"old{suffix}")
    subprocess.run([sys.executable, "-c", NEVER_CLOSED, *ENDINGS], cwd=path.parent, capture_output=True)
    for folder, (ending, is_clean) in zip(folders, ENDINGS.items()):
        for name in "absent", "empty", "old":
            found = list(mx.gluon.data.RecordFileDataset(folder / f"{name}.rec"))
            assert found == ([b"new"] if is_clean or name != "old" else RECORDS), ending
        assert len(os.listdir(folder)) == (6 if is_clean else 8), ending
        if not is_clean:
            unfinished = recordio.MXIndexedRecordIO(*sorted(folder.glob("old.*.unfinished")), "r")
            assert unfinished.read_idx(0) == b"new"


def test_the_old_file_stays_until_the_writer_is_gone(path):
    writer = indexed(path, "w")
    writer.write_idx(0, b"new")
    assert list(mx.gluon.data.RecordFileDataset(path)) == RECORDS
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(writer)
    del writer
    gc.collect()
    assert list(mx.gluon.data.RecordFileDataset(path)) == [b"new"]
    assert sorted(os.listdir(path.parent)) == ["data.idx", "data.rec"]


@pytest.mark.parametrize("has_old", [True, False])
def test_a_failed_write_leaves_the_old_file_or_else_the_whole_records(path, has_old):
    resource = pytest.importorskip("resource")
    if not has_old:
        path.unlink()
    writer, limits = indexed(path, "w"), resource.getrlimit(resource.RLIMIT_FSIZE)
    writer.write_idx(5, b"new")
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
    try:
        with pytest.raises(mx.MXNetError, match=r"cannot write .*data\.rec"):
            writer.write_idx(0, bytes(2**24))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(mx.MXNetError, match="earlier write failed"):
        writer.write_idx(1, b"")
    writer.close()
    assert list(mx.gluon.data.RecordFileDataset(path)) == (RECORDS if has_old else [b"new"])
    assert list(iter(indexed(path).read, None)) == (RECORDS if has_old else [b"new"])
    assert sorted(os.listdir(path.parent)) == ["data.idx", "data.rec"]


def test_threads_share_a_reader_and_a_pickled_one_starts_again(path):
    reader = indexed(path)
    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(lambda _: reader.read(), RECORDS)) == sorted(RECORDS)
        assert list(threads.map(reader.read_idx, reader.keys * 20)) == RECORDS * 20
    copy = pickle.loads(pickle.dumps(reader))
    assert (copy.read(), copy.read_idx(7)) == (RECORDS[0], RECORDS[7])
    reader.close()
    with pytest.raises(mx.MXNetError, match="closed"):
        reader.read()


@pytest.mark.parametrize("text", ["\ufeff3\t0\r\n5\t12\r\n", "\n3\t0\t\n\t\n 5\t12", "3 0\r5  12\r"])
def test_an_index_as_editors_save_it(tmp_path, text):
    (tmp_path / "a.idx").write_bytes(text.encode())
    assert listings.read_index(tmp_path / "a.idx") == [(3, 0), (5, 12)]


@pytest.mark.parametrize(
    "read,content,cause",
    [
        (listings.read_index, b"key\toffset\n3\t0\n", "line 1.*header row"),
        (listings.read_index, b"3\t0\n5,12\n", "line 2.*tabs"),
        (listings.read_index, b"3\t-4\n", "line 1"),
        (listings.read_index, "3\t0\n".encode("utf-16"), "UTF-8"),
        (listings.read_image_list, b"0;1;a.png\n", "line 1.*tabs"),
        (listings.read_image_list, b"0\t1,5\ta.png\n", "line 1.*numeric labels"),
        (listings.read_image_list, b"0\t1\ta.png\n0\t2\tb.png\n", "key 0"),
    ],
)
def test_a_listing_that_cannot_be_read_says_why(tmp_path, read, content, cause):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(mx.MXNetError, match=rf"a\.txt.*{cause}"):
        read(tmp_path / "a.txt")


@pytest.mark.parametrize(
    "shape,dtype", [((4, 5), "uint8"), ((4, 5, 3), "uint8"), ((4, 5, 4), "uint8"), ((4, 5), "uint16")]
)
def test_png_records_keep_every_pixel(shape, dtype):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)
    header, result = recordio.unpack_img(recordio.pack_img((0, 2, 3, 4), pixels, img_fmt=".png"))
    assert header == (0, 2, 3, 4)
    np.testing.assert_array_equal(result, pixels, strict=True)


def test_packed_images_are_bgr():
    record = recordio.pack_img((0, 0, 0, 0), np.full((8, 8, 3), (300.0, 0, 0)))
    assert mx.image.imdecode(recordio.unpack(record)[1]).asnumpy()[0, 0] == pytest.approx([0, 0, 255], abs=2)
    assert recordio.unpack_img(record, iscolor=0)[1].tolist() == [[29] * 8] * 8


@pytest.mark.parametrize("name", ["mode_RGB.jpg", "mode_RGB.png", "plain.bmp"])
def test_a_truncated_image_is_named(tmp_path, name):
    (tmp_path / name).write_bytes((HERE / "pictures" / name).read_bytes()[:-60])
    with pytest.raises(mx.MXNetError, match=rf"{name}.*truncated"):
        mx.image.imread(tmp_path / name)


def test_an_image_that_claims_more_pixels_than_it_can_hold():
    content = bytearray((HERE / "pictures" / "plain.bmp").read_bytes())
    content[18:26] = struct.pack("<ii", 60000, 60000)
    with pytest.raises(mx.MXNetError, match="3600000000 pixels"):
        mx.image.imdecode(content)


def test_without_pillow_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    pictures.pillow.cache_clear()
    with pytest.raises(ImportError, match=r"mxops\[images\]"):
        mx.image.imdecode(b"x")
