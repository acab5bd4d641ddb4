import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parsers import SEEDS, read

each_parser = pytest.mark.parametrize("parser", SEEDS, ids=lambda parser: parser.__name__)
pieces = st.binary(max_size=4) | st.sampled_from(
    [b"-1", b"9" * 30, b"\xff" * 8, b"\n", b":", b'"', b"e999", b"[]"]
)


@each_parser
def test_the_files_to_start_from_are_good(parser, tmp_path):
    assert any(read(parser, seed, tmp_path / "file") for seed in SEEDS[parser])


@each_parser
@settings(max_examples=300)
@given(data=st.data())
def test_a_mutated_file_is_read_or_refused_clearly(parser, data, tmp_path):
    content = bytearray(data.draw(st.sampled_from(SEEDS[parser])))
    for _ in range(data.draw(st.integers(1, 3))):
        at, piece = data.draw(st.integers(0, len(content))), data.draw(pieces)
        content[at : at + data.draw(st.sampled_from([0, len(piece), len(content)]))] = piece
    assert read(parser, content, tmp_path / "file") == read(parser, content, tmp_path / "again")
