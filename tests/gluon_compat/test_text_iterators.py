import gzip
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import mxops.gluon_compat as mx
from mxops.gluon_compat._formats import text

ROWS = [[1, 2.5, -3], [0.125, 1000, 6]]
CLEAN = "1,2.5,-3\n0.125,1000,6\n"
SPARSE = "1 0:1 2:-0.5\n-1 1:2.5\n"


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")

    def write(content, name="data.txt"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return write


def csv_rows(path, width=3, **options):
    batches = mx.io.CSVIter(data_csv=path, data_shape=(width,), batch_size=1, **options)
    return [batch.data[0].asnumpy()[0].tolist() for batch in batches]


def libsvm_rows(path, width=3, **options):
    batches = list(mx.io.LibSVMIter(data_libsvm=path, data_shape=(width,), batch_size=1, **options))
    for batch in batches:
        batch.data[0].check_format()
    return [(batch.label[0].asscalar(), batch.data[0].asnumpy()[0].tolist()) for batch in batches]


def resaved(clean):
    yield from (clean.encode(encoding) for encoding in ("utf-8-sig", "utf-16"))
    yield from (clean.replace("\n", end) for end in ("\r\n", "\r", "\n\n", " \n \t\n"))
    yield from (clean.rstrip(), f"# made by a script\n{clean}", f"Größe\n\n{clean}".encode("cp1252"))


@pytest.mark.parametrize(
    "content",
    [
        *resaved(CLEAN),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " ", "   ", ", ", " ; ")),
        *(CLEAN.replace(",", separator).replace(".", ",") for separator in ";\t "),
        f'label,1x1,"width, cm"\n{CLEAN}',
        "sep=;\na;b;c\n1;2,5;-3;\n;;;\n0,125;1000;6;\n",
        '"1","2.5","-3"\n"0.125", "1e3","+6"\n',
        '1,"2,5",-3\n"0,125",1000,6\n',
        CLEAN.replace("\n", ",\n") + ",,,\n",
    ],
)
def test_csv_as_people_save_it(save, content):
    assert csv_rows(save(content)) == ROWS


@pytest.mark.parametrize(
    "content,message",
    [
        ("1,2,3\n\n4,5\n", "line 3: it has 2 values, but data_shape asks for 3"),
        ("1,5,2,5,3,5\n", "line 1: it has 6 values.*comma inside a number"),
        ("1,,3\n", "line 1: column 2 is empty"),
        ("a,b,c\n1,2,3\n1,x,3\n", "line 3: column 2 is 'x', not a number"),
        ("x,2,3\n1,2,3\n", "line 1: column 1 is 'x'"),
        ("NA,NA,NA\n1,2,3\n", "line 1: column 1 is 'NA'"),
        ("1,2,3\n#N/A,2,3\n", "line 2: column 1 is '#N/A'"),
        ("1,2,3\na,b,c\n", "line 2: column 1 is 'a'"),
        ("1,2,1_0\n", "line 1: column 3"),
        ('1,2,3\n1,"2,3\n', "line 2: column 2"),
        ("1;2;3\n4;1,234;5\n", "line 2: '1,234' may have a decimal mark or a thousands separator"),
        ("1;2;3\n4;1.234;5\n", "line 2: '1.234' may have"),
        ('0.5,2,3\n4,"1,234",5\n', "line 2: .*both points and commas"),
        ("1;2;1.234,5\n", "line 1: .*both points and commas"),
        ("1,2,1e50\n", "line 1: 1e.50 in column 3 does not fit in float32"),
        (f"0,1,2\n{CLEAN}".replace("1,2.5", "1.0,2.5"), "line 1: it may be data, or the column numbers"),
        ("0;1;2\n0,5;1;2\n1,0;3;4\n", "line 1: it may be data, or the column numbers"),
        ("a,b,c\n", "has no rows"),
        ("", "has no rows"),
        (CLEAN.encode("utf-16-le"), "line 1: .*UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0), "line 1: .*compressed"),
    ],
)
def test_csv_errors_name_file_line_and_cause(save, content, message):
    with pytest.raises(mx.MXNetError, match=f"data.txt.*{message}"):
        csv_rows(save(content))


def test_one_column_is_not_guessed_at(save):
    with pytest.raises(mx.MXNetError, match="line 2: column 1 is empty"):
        csv_rows(save('1\n""\n2\n'), 1)
    with pytest.raises(mx.MXNetError, match="line 1: it has 2 values"):
        csv_rows(save("1,5\n2,5\n"), 1)


def test_csv_dtypes(save):
    path = save(f"{2**62 + 1},-2.9,300\n")
    assert csv_rows(path, dtype=np.int64) == [[2**62 + 1, -2, 300]]
    assert csv_rows(path, dtype="float64") == [[2.0**62, -2.9, 300]]
    with pytest.raises(mx.MXNetError, match="column 1 does not fit in int32"):
        csv_rows(path, dtype="int32")


def test_what_may_be_a_mistake_gives_a_warning(save):
    with pytest.warns(UserWarning, match="line 1: 'about 1' is skipped as a header"):
        assert csv_rows(save("about 1\n2\n"), 1) == [[2]]
    with pytest.warns(UserWarning, match="2 samples, but .* 3 labels"):
        csv_rows(save(CLEAN), label_csv=save("1\n2\n3\n", "labels"))
    with pytest.warns(UserWarning, match="CSVIter ignores shuffle"):
        csv_rows(save(CLEAN), shuffle=True)


@pytest.mark.parametrize("content", ["0,1\n2,3\n", "0,1\n0.5,1\n2,3\n", "0.0,1\n0.5,1.5\n"])
def test_a_first_row_that_counts_is_data_where_pandas_would_have_written_otherwise(save, content):
    assert csv_rows(save(content), 2)[0] == [0, 1]


def labelled(data, labels):
    batches = mx.io.CSVIter(data, (2,), labels, batch_size=1)
    return [(batch.data[0][0, 0].asscalar(), batch.label[0].asscalar()) for batch in batches]


@pytest.mark.parametrize("block_size", [1, 2**20])
@pytest.mark.parametrize(
    "data,labels",
    [
        ("a,b\n1,1\n2,2\n3,3\n", "1\n2\n3\n"),
        ("1,1\n2,2\n3,3\n,\n,\n", "label\n1\n2\n3\n\n"),
        ("1,1\n,\n2,2\n3,3\n", "y\n1\n\n2\n3\n"),
        ("1,1\n\n2,2\n\n3,3\n\n", "1\n2\n3\n\n"),
        ("Title\n\na,b\n1,1\n2,2\n3,3\n", "# made by a script\n1\n2\n3\n\n"),
    ],
)
def test_labels_stay_with_their_samples(save, monkeypatch, block_size, data, labels):
    monkeypatch.setattr(text, "_BLOCK_SIZE", block_size)
    assert labelled(save(data), save(labels, "labels")) == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.parametrize("block_size", [1, 2**20])
@pytest.mark.parametrize(
    "data,labels,message",
    [
        ("a,b\n1,1\n2,2\n", "0\n1\n2\n", "2 samples, but .* 3 labels. Skipped .*data.txt, line 1"),
        ("1,1\n2,2\n", "0\n1\n2\n", "2 samples, but .* 3 labels. .*pandas"),
        ("1,1\n,\n3,3\n", "1\n2\n3\n", "Skipped .*data.txt, line 2"),
        ("1,1\n\n3,3\n", "1\n2\n3\n4\n", "Skipped .*data.txt, line 2"),
        ("1,1\n# 2,2\n3,3\n", "1\n2\n3\n", "Skipped .*data.txt, line 2"),
        ("1,1\n2,2\n3,3\n", "1\n\n3\n4\n5\n", "Skipped .*labels, line 2"),
        ("1,1\n2,2\n3,3\n", "1\n\n3\n", "Skipped .*labels, line 2"),
        ("1,1\n,\n3,3\n4,4\n", "1\n2\n\n4\n", "data.txt, line 2 and .*labels, line 3 hold no values"),
        ("a,b\n,\n2,2\n3,3\n", "y\n1\n2\n\n", "data.txt, line 2 and .*labels, line 4 hold no values"),
    ],
)
def test_labels_that_may_be_shifted_are_refused(save, monkeypatch, block_size, data, labels, message):
    monkeypatch.setattr(text, "_BLOCK_SIZE", block_size)
    with pytest.raises(mx.MXNetError, match=message):
        labelled(save(data), save(labels, "labels"))


def test_labels_in_several_files_are_as_many_as_the_samples(save):
    data = f"{save('1,1', 'd0')};{save('2,2', 'd1')}"
    assert labelled(data, save("1\n2\n", "l0")) == [(1, 1), (2, 2)]
    with pytest.raises(mx.MXNetError, match="2 samples, but .* 3 labels"):
        labelled(data, ";".join(map(str, [save("1\n9\n", "l0"), save("2\n", "l1")])))


@pytest.mark.parametrize("num_parts", [1, 2])
@pytest.mark.parametrize("labels", ["0 0:1\n0 0:2\n0 0:3\n0 0:4\n", "0 0:1\n0 0:2\n\n0 0:4\n"])
def test_libsvm_labels_that_may_be_shifted_are_refused(save, labels, num_parts):
    options = {"label_libsvm": save(labels, "labels"), "label_shape": (2,), "num_parts": num_parts}
    with pytest.raises(mx.MXNetError, match=r"data\.txt, line 2"):
        libsvm_rows(save("0 0:1\n\n0 0:3\n0 0:4\n"), **options)


def test_a_folder_is_read_in_order_of_names(tmp_path):
    for name, content in {"part-1": "x\n2\n", "part-0": "x\n1\n", "_SUCCESS": "", ".crc": "\0"}.items():
        (tmp_path / name).write_text(content)
    assert csv_rows(tmp_path, 1) == [[1], [2]]


def test_a_batch_larger_than_the_file_wraps_and_has_its_own_memory(save):
    iterator = mx.io.CSVIter(data_csv=save("1\n2\n"), data_shape=(1,), batch_size=5)
    assert isinstance(iterator, mx.io.MXDataIter) and mx.io.io.CSVIter is mx.io.CSVIter
    batch = iterator.next()
    assert (batch.data[0].asnumpy().ravel().tolist(), batch.pad) == ([1, 2, 1, 2, 1], 3)
    batch.data[0][:] = 0
    iterator.reset()
    assert iterator.next().data[0].asnumpy().ravel().tolist() == [2, 1, 2, 1, 2]


def test_lines_are_counted_across_blocks(save, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_SIZE", 20)
    assert csv_rows(save("a,b,c\n" + CLEAN * 20)) == ROWS * 20
    with pytest.raises(mx.MXNetError, match="line 42: column 1"):
        csv_rows(save(CLEAN * 20 + "\nx,y,z\n"))
    path = save("".join(f"{row} 0:1\n" for row in range(40)))
    parts = [libsvm_rows(path, num_parts=3, part_index=part) for part in range(3)]
    assert [label for part in parts for label, _ in part] == list(range(40))


@pytest.mark.parametrize(
    "content",
    [
        *resaved(SPARSE),
        SPARSE.replace(" ", "\t"),
        f"label features\n{SPARSE}",
        "+1 qid:7  2:-.5 0:1 # first\n-1.0 1 : 25e-1;\n",
    ],
)
def test_libsvm_as_people_save_it(save, content):
    assert libsvm_rows(save(content)) == [(1, [1, 0, -0.5]), (-1, [0, 2.5, 0])]


@pytest.mark.parametrize(
    "line,message",
    [
        ("1 3:1", r"the index 3 is beyond data_shape \(3,\); if the file counts from 1"),
        ("1 99999999999999:1", "the index 99999999999999 is beyond"),
        (f"1 {'9' * 5000}:1", "the index .* is too large"),
        ("1 -1:1", "expected index:value"),
        ("1 2 3", "expected index:value"),
        ("1 1:1 1:2", "the index 1 occurs twice"),
        ("1 1:1,5", "the value in '1:1,5' is not a number; use decimal points"),
        ("1 1:x", "the value in '1:x' is not a number"),
        ("1 1:1e99", "1e.99 does not fit"),
        ("0:1 1:2", "it begins with '0:1'"),
        ("1,2 1:2", "it begins with '1,2'"),
        ("cat 1:2", "it begins with 'cat'"),
    ],
    ids=lambda value: value[:30],
)
def test_libsvm_errors_name_file_line_and_cause(save, line, message):
    with pytest.raises(mx.MXNetError, match=f"data.txt, line 2: {message}"):
        libsvm_rows(save(f"\n{line}\n{SPARSE}"))


def test_libsvm_stays_sparse_however_wide(save):
    path = save(f"1 {10**14}:2\n0\n1 3:4\n")
    options = {"data_shape": (10**14 + 1,), "batch_size": 2, "round_batch": False, "dtype": "float64"}
    first, last = mx.io.LibSVMIter(data_libsvm=path, **options)
    assert (first.data[0].stype, first.data[0].dtype, last.pad) == ("csr", np.float64, 1)
    assert first.data[0].indices.asnumpy().tolist() == [10**14]


def test_parts_of_a_label_file_have_the_rows_of_the_data(save):
    data = save("".join(f"0 0:{row}{' 1:1 2:1' * (row < 4)}\n" for row in range(1, 13)))
    labels = save("".join(f"0 0:{row}\n" for row in range(1, 13)), "labels")
    options = {"data_shape": (3,), "label_shape": (2,), "batch_size": 1, "num_parts": 2, "part_index": 1}
    batches = list(mx.io.LibSVMIter(data_libsvm=data, label_libsvm=labels, **options))
    assert batches and all(b.data[0].asnumpy()[0, 0] == b.label[0].asnumpy()[0, 0] for b in batches)


IMAGES, LABELS = struct.pack(">4i", 2051, 2, 1, 2) + b"\0\x80\x40\0", struct.pack(">2i", 2049, 2) + b"\3\4"


def test_mnist_may_be_gzipped(save):
    paths = {"image": save(gzip.compress(IMAGES)), "label": save(LABELS, "labels")}
    (batch,) = mx.io.MNISTIter(**paths, batch_size=2, shuffle=False, flat=True)
    assert batch.data[0].asnumpy().tolist() == [[0, 0.5], [0.25, 0]]


@pytest.mark.parametrize(
    "images,message",
    [
        (IMAGES[:-1], "3 values for the shape"),
        (IMAGES + b"\0", "too many values"),
        (struct.pack(">4i", 2051, 2**31 - 1, 2**31 - 1, 28), "0 values for the shape"),
        (gzip.compress(IMAGES, mtime=0)[:-12], "damaged"),
        (LABELS, "does not begin like"),
        (struct.pack(">4i", 2051, 4, 1, 1) + bytes(4), "4 images, but .* 2 labels"),
    ],
)
def test_damaged_mnist(save, images, message):
    with pytest.raises(mx.MXNetError, match=f"data.txt.*{message}"):
        mx.io.MNISTIter(image=save(images), label=save(LABELS, "labels"), batch_size=1)


MATRICES = arrays(
    np.float32, array_shapes(min_dims=2, max_dims=2), elements=st.floats(width=32, allow_nan=False)
)
ENDINGS = st.sampled_from(["\n", "\r\n", "\n\n"])
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])


@given(MATRICES, st.sampled_from(",;\t| "), st.sampled_from(["", '"']), st.booleans(), ENDINGS, ENCODINGS)
def test_any_table_is_read_back(save, values, separator, quote, has_header, ending, encoding):
    rows = [["name"] * values.shape[1]] * has_header + [[f"{x:.9e}" for x in row] for row in values]
    content = ending.join(separator.join(f"{quote}{cell}{quote}" for cell in row) for row in rows)
    assert csv_rows(save(content.encode(encoding)), values.shape[1]) == values.tolist()


@given(MATRICES, st.randoms(use_true_random=False), ENDINGS, ENCODINGS)
def test_any_sparse_matrix_is_read_back(save, values, random, ending, encoding):
    pairs = [[f"{index}:{x!r}" for index, x in enumerate(row) if x] for row in values.tolist()]
    content = ending.join(" ".join([str(n), *random.sample(row, len(row))]) for n, row in enumerate(pairs))
    assert libsvm_rows(save(content.encode(encoding)), values.shape[1]) == list(enumerate(values.tolist()))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("read", [csv_rows, libsvm_rows])
@given(content=st.text('012,,;:: \t\n\n."#-ex\xa0\x1a', max_size=24) | st.binary(max_size=24))
def test_any_content_gives_rows_or_an_error_that_names_the_file(save, read, content):
    try:
        assert read(save(content), 2)
    except (mx.MXNetError, UserWarning) as error:
        assert "data.txt" in str(error)
