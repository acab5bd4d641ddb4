"""Other runtimes, each set up as its own documentation advises, on as many threads as torch has.

pip install onnxruntime onnxscript ctranslate2 openvino gguf llama-cpp-python
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

# Both would report their use over the network.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

Step = Callable[..., object]  # it takes the arguments of the model's call, or of its `generate`


def write_gguf(model: Any, kind: str, path: Path) -> None:
    """As llama.cpp's own tool does, it leaves norms in float32, and a tied embedding at eight bits."""
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    for fact, value in {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "head_count": config.num_attention_heads,
        "head_count_kv": config.num_key_value_heads,
        "layer_norm_rms_eps": config.rms_norm_eps,
        "rope_freq_base": config.rope_parameters["rope_theta"],
        "tokenizer_model": "none",
        "vocab_size": config.vocab_size,
    }.items():
        getattr(writer, f"add_{fact}")(value)
    renamed = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # its rotary embedding pairs adjacent rows
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        stored = gguf.GGMLQuantizationType[
            "F32" if weight.dim() == 1 else "Q8_0" if "embed" in name else kind
        ]
        data = gguf.quants.quantize(weight.detach().numpy(), stored)
        writer.add_tensor(renamed.get_name(name, try_suffixes=[".weight"]), data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_cpp(name: str, folder: Path, kind: str) -> Step:
    import llama_cpp as library

    source = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    write_gguf(source, kind, path := folder / f"{kind}.gguf")
    quiet = library.llama_log_callback(lambda *_: None)
    library.llama_log_set(quiet, None)
    settings, words = library.llama_context_default_params(), source.config.vocab_size
    settings.n_threads = settings.n_threads_batch = torch.get_num_threads()
    model = library.llama_model_load_from_file(bytes(path), library.llama_model_default_params())
    context = library.llama_init_from_model(model, settings)

    def generate(input_ids: torch.Tensor, max_new_tokens: int, _logger: Any = quiet, **_: Any) -> None:
        library.llama_memory_clear(library.llama_get_memory(context), False)
        tokens = input_ids[0].int().numpy()
        for _step in range(max_new_tokens):
            batch = library.llama_batch_get_one(np.ctypeslib.as_ctypes(tokens), len(tokens))
            if library.llama_decode(context, batch):
                raise RuntimeError("llama.cpp could not decode")
            logits = np.ctypeslib.as_array(library.llama_get_logits_ith(context, -1), [words])
            tokens = np.array([logits.argmax()], np.int32)

    return generate


def ctranslate2(name: str, folder: Path, precision: str) -> Step:
    import ctranslate2 as library

    path = library.converters.TransformersConverter(name).convert(str(folder / "converted"), force=True)
    settings = {"compute_type": precision, "intra_threads": torch.get_num_threads()}
    kind, tokenizer = (
        transformers.AutoConfig.from_pretrained(name).model_type,
        transformers.AutoTokenizer.from_pretrained(name),
    )
    runner = {"bert": library.Encoder, "whisper": library.models.Whisper}.get(kind, library.Generator)(
        path, **settings
    )

    def encode(input_ids: torch.Tensor, attention_mask: torch.Tensor, **_: Any) -> object:
        return runner.forward_batch(
            [row[kept > 0].tolist() for row, kept in zip(input_ids, attention_mask, strict=True)]
        )

    def transcribe(input_features: torch.Tensor, max_new_tokens: int, **_: Any) -> object:
        prompt = tokenizer.convert_tokens_to_ids(
            ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
        )
        sound, never = library.StorageView.from_array(input_features.numpy()), [-1, tokenizer.eos_token_id]
        # It decodes at most half of max_length.
        return runner.generate(
            sound, [prompt], beam_size=1, max_length=2 * max_new_tokens, suppress_tokens=never
        )

    def generate(input_ids: torch.Tensor, max_new_tokens: int, **_: Any) -> object:
        lengths = dict.fromkeys(("min_length", "max_length"), max_new_tokens)
        return runner.generate_batch(
            [tokenizer.convert_ids_to_tokens(input_ids[0])], include_prompt_in_result=False, **lengths
        )

    return {"bert": encode, "whisper": transcribe}.get(kind, generate)  # type: ignore[return-value]


def _onnx_file(name: str, folder: Path, precision: str) -> str:
    """The published one for the text encoder, and an export of an image classifier."""
    if name.startswith("sentence-transformers/"):
        file = "model_quantized" if precision == "int8" else "model"
        return hf_hub_download(f"Xenova/{Path(name).name}", f"onnx/{file}.onnx")
    if not (path := folder / "model.onnx").exists():
        model, example = (
            transformers.AutoModelForImageClassification.from_pretrained(name).eval(),
            torch.ones(2, 3, 224, 224),
        )
        torch.onnx.export(model, (example,), path, dynamic_shapes=[{0: "batch"}], verbose=False)
    return str(path)


def onnx_runtime(name: str, folder: Path, precision: str) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(_onnx_file(name, folder, precision), options)
    return lambda **inputs: session.run(None, {key: x.numpy() for key, x in inputs.items()})


def openvino(name: str, folder: Path, precision: str) -> Step:
    import openvino as library

    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,
    }
    compiled = library.Core().compile_model(_onnx_file(name, folder, precision), "CPU", settings)
    return lambda **inputs: compiled([x.numpy() for x in inputs.values()])
