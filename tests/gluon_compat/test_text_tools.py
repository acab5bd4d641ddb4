import logging
import re
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mxops.gluon_compat as mx
from mxops.gluon_compat.contrib.text import embedding


@pytest.mark.parametrize("is_zipped", [False, True])
def test_published_vectors_come_from_local_files(tmp_path, is_zipped):
    options = {"pretrained_file_name": "glove.6B.50d.txt", "embedding_root": tmp_path}
    with pytest.raises(FileNotFoundError, match=re.escape(str(tmp_path / "glove/glove.6B.50d.txt"))):
        embedding.create("GloVe", **options)
    (tmp_path / "glove").mkdir()
    if is_zipped:
        with zipfile.ZipFile(tmp_path / "glove/glove.6B.zip", "w") as archive:
            archive.writestr("glove.6B.50d.txt", "a 1 2\n")
    else:
        (tmp_path / "glove/glove.6B.50d.txt").write_text("a 1 2\n")
    assert embedding.create("GloVe", **options).idx_to_vec.asnumpy().tolist() == [[0, 0], [1, 2]]
    with pytest.raises(KeyError, match="wiki.simple.vec"):
        embedding.FastText(**options)


def test_reserved_tokens_do_not_shift_the_vectors(tmp_path):
    (tmp_path / "v").write_text("a 1 2\n</s> 3 4\n")
    vectors = embedding.CustomEmbedding(tmp_path / "v", reserved_tokens=["<pad>", "</s>"])
    assert vectors.get_vecs_by_tokens(["a", "<pad>", "</s>"]).asnumpy().tolist() == [[1, 2], [0, 0], [3, 4]]


@pytest.mark.parametrize(
    "content,message",
    [
        (b"a 1 2\n\nb 1,5 2\n", "line 3: '1,5' is not a number"),
        (b"a 1 2\nb 1\n", "line 2: 'b' has 1 numbers"),
        (b"a,1,2\n", "line 1: expected a token and numbers"),
        ("a 1 2".encode("utf-16"), "not text in utf8"),
        (b"", "no vectors"),
    ],
)
def test_faults_in_vector_files_are_named(tmp_path, content, message):
    (tmp_path / "v.txt").write_bytes(content)
    with pytest.raises((AssertionError, ValueError), match=f"v.txt.*{message}"):
        embedding.CustomEmbedding(tmp_path / "v.txt")


@given(
    st.dictionaries(
        st.text('ab#".1é\xa0\x85', min_size=1),
        st.lists(st.floats(-9, 9, width=32), min_size=2, max_size=2),
        min_size=1,
    ),
    st.sampled_from([" ", "\t", ",", "<>"]),
    st.sampled_from(["\n", " \r\n", "\n\n"]),
)
def test_any_vectors_are_read_back(tmp_path_factory, vectors, separator, ending):
    path = tmp_path_factory.getbasetemp() / "vectors.txt"
    lines = (separator.join([token, *map(repr, row)]) + ending for token, row in vectors.items())
    path.write_bytes("".join(lines).encode("utf-8-sig"))
    read = embedding.CustomEmbedding(path, separator)
    assert dict(zip(read.idx_to_token, read.idx_to_vec.asnumpy().tolist())) == {"<unk>": [0, 0]} | vectors


def test_wikitext(tmp_path):
    datasets = mx.gluon.contrib.data.text
    with pytest.raises(FileNotFoundError, match="wiki.train.tokens"):
        datasets.WikiText2(tmp_path)
    (tmp_path / "wiki.train.tokens").write_text(" \n = b a = \n\n c <unk> a train a\n d e f g h\n")
    train = datasets.WikiText2(tmp_path, seq_len=4)
    assert (len(train), train.frequencies["a"]) == (4, 3)
    assert [part.asnumpy().tolist() for part in train[1]] == [[1, 5, 0, 2], [5, 0, 2, 11]]  # as in MXNet
    with zipfile.ZipFile(tmp_path / "wikitext-103-v1.zip", "w") as archive:
        archive.writestr("wikitext-103/wiki.valid.tokens", "a new\n")
    validation = datasets.WikiText103(tmp_path, "validation", train.vocabulary, 2)
    assert [part.asnumpy().tolist() for part in validation[0]] == [[2, 0], [0, 1]]


def test_a_logger_is_set_up_once(capsys):
    logger = mx.log.get_logger("set up once", level=mx.log.INFO)
    assert mx.log.get_logger("set up once").level == logging.INFO
    logger.info("%d done", 3)
    assert re.fullmatch(r"\x1b\[32mI\d{4} [\d:]{8} \d+ .*:\d+]\x1b\[0m 3 done\n", capsys.readouterr().err)


def test_get_symbol_needs_a_recorded_array():
    with pytest.raises(mx.MXNetError, match="not in a recorded graph"):
        mx.autograd.get_symbol(mx.nd.ones(1))
