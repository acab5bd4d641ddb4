"""Hugging Face's models, and the recipes in docs/quantize.md as they stand there."""

import importlib
import re
from pathlib import Path

import pytest
import torch

import mxops

from support import ROOT, assert_identical

_, SAVING, LORA = re.findall(r"```python\n(.*?)```", (ROOT / "docs/quantize.md").read_text(), re.DOTALL)
TOKENS = torch.arange(3, 21).view(2, 9)
each_model = pytest.mark.parametrize("kind", ["llama", "gpt2"])


@pytest.fixture
def names():
    libraries = {
        name: pytest.importorskip(name) for name in ("transformers", "accelerate", "peft", "safetensors")
    }
    importlib.import_module("safetensors.torch")
    return libraries | {"torch": torch, "mxops": mxops, "Path": Path}


def small(names, kind):
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 301}
    hf, tokens = names["transformers"], {"bos_token_id": 1, "eos_token_id": 2}
    config = hf.AutoConfig.for_model(kind, intermediate_size=96, tie_word_embeddings=True, **sizes, **tokens)
    return hf.AutoModelForCausalLM.from_config(config).eval()


@each_model
@pytest.mark.parametrize("bits,limit", [(8, 0.02), (4, 0.15)])
def test_every_matrix_shrinks_and_the_model_generates(names, kind, bits, limit):
    model = small(names, kind)
    want = model(TOKENS).logits
    mxops.quantize(model, bits).tie_weights()
    assert all(parameter.dim() == 1 for parameter in model.parameters())
    assert model.lm_head.quantized_weight is model.get_input_embeddings().quantized_weight
    assert (model(TOKENS).logits - want).norm() < limit * want.norm()
    assert model.generate(TOKENS, min_new_tokens=3, max_new_tokens=3, pad_token_id=0).shape == (2, 12)


@each_model
def test_the_recipe_for_saving(names, kind, tmp_path):
    names |= {"model": small(names, kind), "folder": tmp_path}
    exec(SAVING, names)
    assert_identical(names["loaded"](TOKENS).logits, names["model"](TOKENS).logits)
    with pytest.raises(RuntimeError, match="mismatch"):
        names["transformers"].AutoModelForCausalLM.from_pretrained(tmp_path)


@each_model
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_the_recipe_for_lora_trains_as_on_the_float_model(names, kind):
    losses = []
    for recipe in (LORA, LORA.replace("mxops.quantize(model)", "model")):
        torch.manual_seed(0)
        names |= {"model": small(names, kind), "batches": [TOKENS] * 10}
        before = names["model"](TOKENS, labels=TOKENS).loss
        exec(recipe, names)
        losses.append(before - names["model"](TOKENS, labels=TOKENS).loss)
    assert losses[1] > 0.05 and abs(losses[0] / losses[1] - 1) < 0.05
