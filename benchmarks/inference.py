"""Unmodified models under mxops, beside the runtimes that people export to. Prints the README's table.

    python benchmarks/inference.py [ROW ...] [--rounds 9]

runtimes.py names what to install. Each contender has a process of its own. They take turns on the same
inputs, which are new in every round. mxops is `accelerate()`, any `quantize`, and `hybridize`.
"""

import argparse
import multiprocessing
import random
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import runtimes
import torch
import transformers as hf
from torch import Tensor

import mxops

Calls = list[dict[str, Any]]


class Model(NamedTuple):
    name: str
    kind: Any
    generates: bool = False


CHAT = Model("HuggingFaceTB/SmolLM2-135M-Instruct", hf.AutoModelForCausalLM, True)
ENCODER = Model("sentence-transformers/all-MiniLM-L6-v2", hf.AutoModel)
SPEECH = Model("openai/whisper-tiny", hf.AutoModelForSpeechSeq2Seq, True)
VISION = Model("microsoft/resnet-50", hf.AutoModelForImageClassification)


@cache
def tokenizer_of(model: Model) -> Any:
    return hf.AutoTokenizer.from_pretrained(model.name)


def text(words: int) -> str:
    reference = topics["specialnames"].split()
    start = random.randrange(len(reference) - words)
    return " ".join(reference[start : start + words])


def greedy(tokens: int) -> dict[str, Any]:
    return {"min_new_tokens": tokens, "max_new_tokens": tokens, "do_sample": False}


def prompt(length: int, tokens: int) -> Calls:
    given = tokenizer_of(CHAT)(text(length), return_tensors="pt").input_ids[:, : length - random.randrange(8)]
    return [{"input_ids": given, **greedy(tokens)}]


def texts(calls: int, rows: int, most: int) -> Calls:
    encode = partial(
        tokenizer_of(ENCODER), padding=True, truncation=True, max_length=most, return_tensors="pt"
    )
    return [dict(encode([text(random.randint(3, most // 2)) for _ in range(rows)])) for _ in range(calls)]


def images(calls: int, batch: int) -> Calls:
    return [{"pixel_values": torch.randn(batch, 3, 224, 224)} for _ in range(calls)]


def sound() -> Calls:
    return [{"input_features": torch.randn(1, 80, 3000) / 4, "language": "en", **greedy(40)}]


class Row(NamedTuple):
    model: Model
    calls: Callable[[], Calls]
    bits: int | None = None
    skips_padding: bool = False

    def rivals(self) -> dict[str, Callable[[str, Path], runtimes.Step]]:
        precision = "int8" if self.bits else "float32"
        ctranslate2 = {"CTranslate2": partial(runtimes.ctranslate2, precision=precision)}
        onnx = {"ONNX Runtime": partial(runtimes.onnx_runtime, precision=precision)}
        llama = {"llama.cpp": partial(runtimes.llama_cpp, kind=f"Q{self.bits}_0" if self.bits else "F16")}
        openvino = {"OpenVINO": partial(runtimes.openvino, precision="f32")}
        return {CHAT: llama | ctranslate2, ENCODER: onnx | ctranslate2, VISION: onnx | openvino}.get(
            self.model, ctranslate2
        )  # type: ignore[return-value]


ROWS = {
    "decode": Row(CHAT, partial(prompt, 20, 64)),
    "decode_8": Row(CHAT, partial(prompt, 20, 64), 8),
    "decode_4": Row(CHAT, partial(prompt, 20, 64), 4),
    "prefill": Row(CHAT, partial(prompt, 384, 1)),
    "prefill_8": Row(CHAT, partial(prompt, 384, 1), 8),
    "queries": Row(ENCODER, partial(texts, 24, 1, 48)),
    "queries_8": Row(ENCODER, partial(texts, 24, 1, 48), 8),
    "passages": Row(ENCODER, partial(texts, 1, 32, 128), None, True),
    "passages_8": Row(ENCODER, partial(texts, 1, 32, 128), 8, True),
    "one_image": Row(VISION, partial(images, 4, 1)),
    "images": Row(VISION, partial(images, 1, 8)),
    "speech_8": Row(SPEECH, sound, 8),
}
model: Any  # of this process's contender
step: runtimes.Step


def prepare(name: str, contender: str, folder: Path) -> None:
    global model, step
    warnings.simplefilter("ignore")
    hf.logging.set_verbosity_error()
    torch.set_grad_enabled(False)
    row = ROWS[name]
    if contender in row.rivals():
        step = row.rivals()[contender](row.model.name, folder)
        return
    model = row.model.kind.from_pretrained(row.model.name).eval()
    if contender == "mxops":
        mxops.accelerate()
        mxops.hybridize(
            mxops.quantize(model, row.bits, quiet=True) if row.bits else model, skip_padding=row.skips_padding
        )
    step = model.generate if row.model.generates else model


def calls_of(name: str, seed: int) -> Calls:
    random.seed(seed)
    torch.manual_seed(seed)
    return ROWS[name].calls()


def seconds_for(name: str, seed: int) -> float:
    calls = calls_of(name, seed)
    time.sleep(0.25)  # the last contender's threads may still spin
    start = time.perf_counter()
    for arguments in calls:
        step(**arguments)
    return time.perf_counter() - start


def answer(name: str, is_reference: bool) -> Any:
    """Logits, or the kept tokens' vectors."""
    inputs = {key: x for key, x in calls_of(name, 0)[0].items() if isinstance(x, Tensor)}
    if ROWS[name].model is SPEECH:
        inputs["decoder_input_ids"] = tokenizer_of(SPEECH)(text(20), return_tensors="pt").input_ids
    result = (model.float() if is_reference else model)(**inputs)[0]
    return (result[inputs["attention_mask"] > 0] if "attention_mask" in inputs else result).double().numpy()


def measure(name: str, count: int) -> str:
    context, rivals = multiprocessing.get_context("spawn"), list(ROWS[name].rivals())
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        processes = {who: stack.enter_context(context.Pool(1)) for who in ["mxops", "torch", *rivals]}
        for who, process in processes.items():
            process.apply(prepare, (name, who, folder))
        first, *rounds = [
            {who: process.apply(seconds_for, (name, seed)) for who, process in processes.items()}
            for seed in range(count + 1)
        ]
        got, wanted = (processes[who].apply(answer, (name, who == "torch")) for who in ("mxops", "torch"))
    ratios = {who: statistics.median(times[who] / times["mxops"] for times in rounds) for who in processes}
    ours = statistics.median(times["mxops"] for times in rounds)
    others = ", ".join(f"{ratios[who]:.2f}x {who}" for who in sorted(rivals, key=ratios.__getitem__))
    error = (((got - wanted) ** 2).sum() / (wanted**2).sum()) ** 0.5
    cells = f"{1e3 * ours:.0f}", f"{ratios['torch']:.2f}x", others, f"{error:.0e}", f"{first['mxops']:.1f}"
    return f"| {name} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"expected rows among {', '.join(ROWS)}, got {', '.join(unknown)}")
    print("| Row | mxops, ms | Against torch | Against others | Error | First step, s |")
    print("|---|--:|--:|---|--:|--:|")
    for chosen in options.rows or ROWS:
        print(measure(chosen, options.rounds), flush=True)
