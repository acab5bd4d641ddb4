"""Writes many models as PyTorch source, each with its own check, and says which were refused.

    python tools/source_sweep.py zoo|gluoncv2|others [--count 100] [--only NAME ...] [--live] [--keep FOLDER]

gluoncv2's are picked at random. It needs requirements-libraries.txt, and PYTHONPATH=tests/gluon_compat.
"""

import argparse
import contextlib
import io
import random
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import mxops.gluon_compat as mx
from mxops.gluon_compat._export import command

from libraries.compare_gluoncv2 import make_inputs

Made = tuple[Any, list[Any]]  # a block, and an example of its inputs


def from_zoo(name: str) -> Made:
    size = 299 if name == "inceptionv3" else 224
    return mx.gluon.model_zoo.vision.get_model(name), [mx.nd.ones((1, 3, size, size))]


def from_gluoncv2(name: str) -> Made:
    from gluoncv2.model_provider import get_model

    net = get_model(name)
    return net, make_inputs(mx, name, net)


def bert() -> Made:
    import gluonnlp

    vocabulary = gluonnlp.vocab.BERTVocab(gluonnlp.data.count_tokens(map(str, range(500))))
    options = {"dataset_name": None, "pretrained": False, "use_decoder": False, "use_classifier": False}
    net, _ = gluonnlp.model.get_model("bert_12_768_12", vocab=vocabulary, **options)
    return net, [mx.nd.ones((2, 16)), mx.nd.zeros((2, 16)), mx.nd.array([16, 9])]


class LanguageModel(mx.gluon.HybridBlock):
    def __init__(self) -> None:
        super().__init__()
        layers = mx.gluon.nn
        self.encoder, self.dropout = layers.Embedding(500, 64), layers.Dropout(0.2)
        self.lstm = mx.gluon.rnn.LSTM(64, 2, dropout=0.2, input_size=64)
        self.decoder = layers.Dense(500, in_units=64, params=self.encoder.params)

    def hybrid_forward(self, F: Any, tokens: Any, states: list[Any]) -> Any:
        x, states = self.lstm(self.dropout(self.encoder(tokens)), states)
        return self.decoder(self.dropout(x).reshape((-1, 64))), states


def language_model() -> Made:
    net = LanguageModel()
    return net, [mx.nd.ones((12, 2)), net.lstm.begin_state(2)]


def ssd() -> Made:
    import gluoncv

    net = gluoncv.model_zoo.get_model("ssd_512_mobilenet1.0_voc", pretrained_base=False)
    net.initialize()
    net(images := mx.nd.ones((1, 3, 256, 256)))  # Xavier would fail on its norms
    return net, [images]


def family(name: str, count: int) -> dict[str, Callable[[], Made]]:
    if name == "zoo":
        return {one: partial(from_zoo, one) for one in mx.gluon.model_zoo.vision._MODELS}
    if name == "others":
        return {"bert": bert, "language_model": language_model, "ssd": ssd}
    from gluoncv2.model_provider import _models

    return {one: partial(from_gluoncv2, one) for one in random.Random(0).sample(sorted(_models), count)}


def write(make: Callable[[], Made], output: Path, is_live: bool) -> None:
    net, inputs = make()
    net.initialize(mx.init.Xavier())
    net.hybridize()
    if is_live:
        return mx.to_source(net, output, *inputs)
    net(*inputs)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(errors := io.StringIO()):
        net.export(f"{folder}/net")
        arrays = [array for item in inputs for array in (item if isinstance(item, list) else [item])]
        shapes = [word for array in arrays for word in ("--shape", str(array.shape))]
        with contextlib.redirect_stdout(io.StringIO()):
            command.add_arguments(parser := argparse.ArgumentParser())
            if command.run(parser.parse_args([f"{folder}/net", *shapes, "-o", str(output)])):
                raise RuntimeError(errors.getvalue().strip())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("family", choices=["zoo", "gluoncv2", "others"])
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--live", action="store_true", help="from the block, and not from its checkpoint")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the source files")
    options = parser.parse_args()
    mx.install()
    warnings.simplefilter("ignore")
    makers, refused = family(options.family, options.count), 0
    for name in options.only or makers:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            try:
                write(makers[name], path := Path(folder, "model.py"), options.live)
            except Exception as error:  # a library's own faults too
                refused, outcome = refused + 1, f"{type(error).__name__}: {error!s:.250}"
            else:
                outcome = f"{len(path.read_text().splitlines())} lines"
                if options.keep:
                    (options.keep / f"{name}.py").write_text(path.read_text())
        print(f"{name:32}{time.perf_counter() - start:4.0f} s  {outcome}", flush=True)
    total = len(options.only or makers)
    print(f"{total - refused} of {total} were written")
    sys.exit(refused > total // 20)
