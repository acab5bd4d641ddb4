"""The programs that benchmarks/models.py times."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, mse_loss


class Workload(NamedTuple):
    model: nn.Module
    step: Callable[[], object]
    output: Callable[[], Tensor]  # free of randomness once the model is in evaluation mode
    inputs: tuple[Tensor, ...] = ()  # if a step is one call of the model, which ONNX Runtime can make too


def training(model: nn.Module, loss: Callable[[], Tensor]) -> Workload:
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-5)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return Workload(model, step, loss)


def padded_tokens(batch: int, length: int) -> tuple[Tensor, Tensor]:
    mask = torch.arange(length) < torch.randint(48, length + 1, (batch, 1))
    return torch.randint(1000, 30_000, (batch, length)), mask


def encoder_training() -> Workload:
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 8, 1024, 0.1, batch_first=True), 2)
    x, target = torch.randn(2, 8, 256, 256)
    return training(model, lambda: mse_loss(model(x), target))


def long_context_training() -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes: dict[str, Any] = {
        "vocab_size": 4096,
        "n_positions": 2048,
        "n_embd": 256,
        "n_layer": 2,
        "n_head": 8,
    }
    model, tokens = GPT2LMHeadModel(GPT2Config(**sizes)), torch.randint(4096, (1, 2048))
    return training(model, lambda: model(tokens, labels=tokens, use_cache=False).loss)


def gpt2_finetuning() -> Workload:
    from transformers import AutoModelForCausalLM

    model, tokens = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), padded_tokens(4, 128)[0]
    return training(model, lambda: model(tokens, labels=tokens, use_cache=False).loss)


def lora_bfloat16() -> Workload:
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    plain = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.bfloat16)
    model, tokens = get_peft_model(plain, LoraConfig(target_modules="all-linear")), padded_tokens(1, 128)[0]
    return training(model, lambda: model(tokens, labels=tokens, use_cache=False).loss)


def bert_finetuning() -> Workload:
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained("distilbert/distilbert-base-uncased")
    inputs, labels = padded_tokens(8, 128), torch.randint(2, (8,))
    return training(model, lambda: model(*inputs, labels=labels).loss)


def generation(name: str, prompts: int, length: int, **sampling: float) -> Workload:
    from transformers import AutoModelForCausalLM

    model: Any = AutoModelForCausalLM.from_pretrained(name)
    tokens = torch.randint(1000, 30_000, (prompts, length))
    options = {"attention_mask": torch.ones_like(tokens), "min_new_tokens": 16, "max_new_tokens": 16}
    return Workload(
        model,
        lambda: model.generate(tokens, do_sample=True, pad_token_id=0, **options, **sampling),
        lambda: model(tokens).logits[:, -1],
    )


def nucleus_sampling() -> Workload:
    return generation("distilbert/distilgpt2", 8, 8, top_p=0.9, top_k=0)


def chat_bfloat16() -> Workload:
    return generation("HuggingFaceTB/SmolLM2-135M-Instruct", 1, 192, top_p=0.9, temperature=0.7)


def embedding(dtype: torch.dtype) -> Workload:
    from transformers import AutoModel

    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", dtype=dtype)
    inputs = padded_tokens(16, 128)
    output = torch.no_grad()(lambda: model(*inputs).last_hidden_state)
    return Workload(model, output, output, inputs)


def embedding_float32() -> Workload:
    return embedding(torch.float32)


def embedding_float16() -> Workload:
    return embedding(torch.float16)


class GraphConvolution(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(128, 64), nn.Linear(64, 16)

    def forward(self, edges: Tensor, features: Tensor) -> Tensor:
        hidden = (edges @ self.first(dropout(features, 0.5, self.training))).relu()
        return edges @ self.second(dropout(hidden, 0.5, self.training))


def graph_convolution(nodes: int = 20_000, degree: int = 20) -> Workload:
    pairs = torch.randint(nodes, (2, nodes * degree))
    weights = torch.full((nodes * degree,), 1 / degree)
    edges = torch.sparse_coo_tensor(pairs, weights, (nodes, nodes), check_invariants=True).to_sparse_csr()
    model, features, labels = GraphConvolution(), torch.randn(nodes, 128), torch.randint(16, (nodes,))
    return training(model, lambda: cross_entropy(model(edges, features), labels))


def message_passing(model: nn.Module, nodes: int = 20_000, degree: int = 10) -> Workload:
    edge_index = torch.randint(nodes, (2, nodes * degree))
    features, labels = torch.randn(nodes, 128), torch.randint(16, (nodes,))
    return training(model, lambda: cross_entropy(model(features, edge_index), labels))


def graph_sage() -> Workload:
    from torch_geometric.nn import GraphSAGE

    return message_passing(GraphSAGE(128, 64, 2, 16, dropout=0.5))


def graph_attention() -> Workload:
    from torch_geometric.nn import GAT

    return message_passing(GAT(128, 64, 2, 16, dropout=0.5, heads=4))


def resnet_training() -> Workload:
    from transformers import ResNetConfig, ResNetForImageClassification

    shape: dict[str, Any] = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    shape["num_labels"] = 1000
    model = ResNetForImageClassification(ResNetConfig(**shape))
    images, labels = torch.randn(4, 3, 224, 224), torch.randint(1000, (4,))
    return training(model, lambda: model(images, labels=labels).loss)


WORKLOADS = {
    build.__name__: build
    for build in (
        encoder_training,
        long_context_training,
        gpt2_finetuning,
        lora_bfloat16,
        bert_finetuning,
        nucleus_sampling,
        chat_bfloat16,
        embedding_float32,
        embedding_float16,
        graph_convolution,
        graph_sage,
        graph_attention,
        resnet_training,
    )
}
