"""What 8 and 4 bits cost in accuracy, beside llama.cpp and ONNX Runtime, on Python's language reference.

pip install transformers onnxruntime gguf llama-cpp-python
python benchmarks/quantized_accuracy.py
"""

import os
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import llama_cpp
import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
import transformers
from huggingface_hub import hf_hub_download
from runtimes import write_gguf
from torch import Tensor, nn

import mxops

CHAT, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
ENCODER, ENCODER_AS_ONNX = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
TEXT = " ".join(" ".join(topics[name] for name in ("specialnames", "types", "compound")).split())


def passages(name: str, count: int, length: int) -> Tensor:
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT, add_special_tokens=False).input_ids
    return torch.tensor(tokens[: count * length]).view(count, length)


def load(kind: Any, name: str, bits: int | None = None) -> Any:
    model = kind.from_pretrained(name, dtype=torch.float32).eval()
    return model if bits is None else mxops.quantize(model, bits, quiet=True)


def megabytes(model: nn.Module) -> float:
    return sum({x.data_ptr(): x.nbytes for x in model.state_dict().values()}.values()) / 1e6


def llama_cpp_logits(path: Path, tokens: Tensor, words: int) -> Tensor:
    model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
    settings = llama_cpp.llama_context_default_params()
    settings.n_threads = settings.n_threads_batch = torch.get_num_threads()
    context, length = llama_cpp.llama_init_from_model(model, settings), tokens.size(1)
    batch, results = llama_cpp.llama_batch_init(length, 0, 1), []
    batch.n_tokens = length
    for row in tokens.tolist():
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), True)
        for i, token in enumerate(row):
            batch.token[i], batch.pos[i], batch.n_seq_id[i], batch.seq_id[i][0], batch.logits[i] = (
                token,
                i,
                1,
                0,
                True,
            )
        if llama_cpp.llama_decode(context, batch):
            raise RuntimeError("llama.cpp could not decode")
        results.append(
            torch.tensor(np.ctypeslib.as_array(llama_cpp.llama_get_logits(context), (length, words)))
        )
    return torch.stack(results)


def language_model(name: str, gguf_kinds: list[str]) -> None:
    tokens, plain = passages(name, 8, 512), load(transformers.AutoModelForCausalLM, name)
    wanted = plain(tokens).logits.log_softmax(-1)

    def show(label: str, size: float, logits: Tensor) -> None:
        perplexity = F.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten()).exp()
        divergence = (
            F.kl_div(logits.log_softmax(-1), wanted, reduction="sum", log_target=True) / tokens.numel()
        )
        print(f"{name:40}{label:20}{size:5.0f} MB  perplexity {perplexity:.2f}  divergence {divergence:.4f}")

    show("float32", megabytes(plain), wanted)
    for bits in (8, 4):
        model = load(transformers.AutoModelForCausalLM, name, bits)
        show(f"bits={bits}", megabytes(model), model(tokens).logits)
    for kind in gguf_kinds:
        with tempfile.TemporaryDirectory() as folder:
            write_gguf(plain, kind, path := Path(folder, "model.gguf"))
            show(
                f"llama.cpp {kind}",
                path.stat().st_size / 1e6,
                llama_cpp_logits(path, tokens, wanted.size(-1)),
            )


def encoder() -> None:
    tokens = F.pad(F.pad(passages(ENCODER, 100, 40), (1, 0), value=101), (0, 1), value=102)
    plain = load(transformers.AutoModel, ENCODER)
    wanted = plain(tokens)[0].mean(1)

    def show(label: str, size: float, states: Tensor) -> None:
        cosines = F.cosine_similarity(states.mean(1).double(), wanted.double())
        print(
            f"{ENCODER:40}{label:20}{size:5.0f} MB  cosine {cosines.mean():.4f}, at worst {cosines.min():.4f}"
        )

    show("float32", megabytes(plain), wanted[:, None])
    for bits in (8, 4):
        model = load(transformers.AutoModel, ENCODER, bits)
        show(f"bits={bits}", megabytes(model), model(tokens)[0])
    path = hf_hub_download(ENCODER_AS_ONNX, "onnx/model_quantized.onnx")
    session = onnxruntime.InferenceSession(path)
    rest = {"attention_mask": np.ones((1, 42), np.int64), "token_type_ids": np.zeros((1, 42), np.int64)}
    states = [session.run(None, {"input_ids": row[None], **rest})[0] for row in tokens.numpy()]
    show("ONNX Runtime int8", os.path.getsize(path) / 1e6, torch.tensor(np.concatenate(states)))


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    with mxops.accelerate(), torch.no_grad():
        language_model(CHAT, ["Q8_0", "Q4_0"])
        language_model(GPT2, [])
        encoder()
