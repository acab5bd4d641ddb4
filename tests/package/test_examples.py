"""The examples that take a Hugging Face model, on a tiny one. ddp/test_network.py runs the other."""

import sys

import pytest
import torch

from support import ROOT, output_of, run

pytestmark = pytest.mark.slow
WORDS = [
    "<unk>",
    "<s>",
    "</s>",
    "<pad>",
    "bread",
    "rises",
    "because",
    "yeast",
    "gives",
    "off",
    "gas",
    ".",
    "the",
    "tides",
    "fall",
]


def saved_model(folder, kind, task):
    transformers, tokenizers = map(pytest.importorskip, ["transformers", "tokenizers"])
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: at for at, w in enumerate(WORDS)}, "<unk>"))
    words.normalizer = tokenizers.normalizers.Lowercase()
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    tokenizer.chat_template = "<s> {{ messages[0].content }}"
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(WORDS), eos_token_id=None, **sizes)
    torch.manual_seed(0)
    getattr(transformers, task).from_config(config).save_pretrained(folder)
    return folder


def example(name, *words):
    return output_of(run([sys.executable, ROOT / "examples" / name, *words], timeout=300)).splitlines()


def test_chat_answers_in_the_models_words(tmp_path):
    model = saved_model(tmp_path, "llama", "AutoModelForCausalLM")
    *_, answer, speed = example("chat.py", "the tides", "--model", model, "--tokens", 9)
    assert answer.split() and set(answer.split()) <= set(WORDS) and speed.endswith("tokens a second")


def test_embed_finds_the_passage_that_it_is_given(tmp_path):
    passage = "Bread rises because yeast gives off gas."
    model = saved_model(tmp_path, "bert", "AutoModel")
    assert example("embed.py", passage, "--model", model)[-2] == f"1.00  {passage}"


def test_lora_learns_and_saves_its_adapter(tmp_path):
    pytest.importorskip("peft")
    (tmp_path / "text").write_text("Bread rises because yeast gives off gas. " * 4, "utf-8-sig")
    model = saved_model(tmp_path / "model", "llama", "AutoModelForCausalLM")
    lines = example("lora.py", tmp_path / "text", tmp_path / "adapter", "--model", model)
    losses = [float(line.split()[3].rstrip(",")) for line in lines if line.startswith("step")]
    assert losses[-1] < 0.95 * losses[0] and (tmp_path / "adapter/adapter_model.safetensors").exists()
