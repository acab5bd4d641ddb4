"""Each parser as a function that reads a whole file, with good files to start from. MXNetError is the only
way in which one may refuse. `python parsers.py NAME [libFuzzer's options]` fuzzes one with atheris."""

import contextlib
import gc
import resource
import sys
import tempfile
import types
import warnings
from pathlib import Path

import mxops.gluon_compat as mx

CHECKPOINTS = Path(__file__).parents[1] / "tests/gluon_compat/checkpoints"


def params(path):
    loaded = mx.nd.load(path)
    mx.nd.save(path, loaded)
    assert len(mx.nd.load(path)) == len(loaded)


def symbol(path):
    graph = mx.sym.load(path)
    again = mx.sym.load_json(graph.tojson())
    assert (again.list_inputs(), again.list_outputs()) == (graph.list_inputs(), graph.list_outputs())


def records(path):
    reader = mx.recordio.MXRecordIO(path, "r")
    while (record := reader.read()) is not None:
        with contextlib.suppress(mx.MXNetError):
            mx.recordio.unpack(record)


def _dtype(path):
    return ["float32", "int32", "float16", "int64"][Path(path).stat().st_size % 4]


def csv(path):
    for batch in mx.io.CSVIter(data_csv=path, data_shape=(3,), batch_size=2, dtype=_dtype(path)):
        assert batch.data[0].shape == (2, 3)


def libsvm(path):
    for batch in mx.io.LibSVMIter(data_libsvm=path, data_shape=(9,), batch_size=2, dtype=_dtype(path)):
        batch.data[0].check_format()


def _files(*patterns):
    return [path.read_bytes() for pattern in patterns for path in sorted(CHECKPOINTS.glob(pattern))]


def _graph_with_a_loop():
    outputs, _ = mx.sym.contrib.foreach(lambda x, state: (x + state, x), mx.sym.var("x"), mx.sym.var("state"))
    return mx.sym.split(outputs, 2).tojson().encode()


SEEDS = {
    params: _files("*.nd", "*_module-0000.params"),
    symbol: [*_files("*-symbol.json"), _graph_with_a_loop()],
    records: _files("*.rec"),
    csv: [b"1,2,3\n4.5,-6e2,nan\n", b'a;b;c\r\n"1,5";2;3\r\n\r\n', "1\t2\t3\n4\t5\t6\n".encode("utf-16")],
    libsvm: [b"1 0:1.5 3:2\n-1 8:1e3\n0\n", b"\xef\xbb\xbf# title\r\n1:0.5 qid:3 2:1 4:inf # note\r\n"],
}


def read(parser, content, path):
    """Whether the parser accepted the content."""
    path.write_bytes(content)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            parser(str(path))
        except mx.MXNetError as error:
            assert str(error)
            return False
    return True


def fuzz(name, *options):
    import atheris

    parser = next(parser for parser in SEEDS if parser.__name__ == name)
    with tempfile.TemporaryDirectory() as folder:
        corpus, path = Path(folder, "corpus"), Path(folder, "input")
        corpus.mkdir()
        for number, seed in enumerate(SEEDS[parser]):
            read(parser, seed, path)
            (corpus / str(number)).write_bytes(seed)
        for function in gc.get_objects():
            if type(function) is types.FunctionType and (function.__module__ or "").startswith(
                "mxops.gluon_compat"
            ):
                atheris.instrument_func(function)
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**30, in_use + 2**30))
        limits = ["-max_total_time=600", "-timeout=10", "-rss_limit_mb=1024"]
        atheris.Setup([name, str(corpus), *limits, *options], lambda content: read(parser, content, path))
        atheris.Fuzz()


if __name__ == "__main__":
    fuzz(*sys.argv[1:])
