"""Finds the passage that answers a question, with an encoder in eight bits. It needs transformers.

python examples/embed.py "How do plants make food?" [--model NAME_OR_FOLDER]
"""

import argparse
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

import mxops

PASSAGES = [
    "Leaves turn sunlight, water and carbon dioxide into sugar.",
    "The moon's pull makes the tides rise and fall twice a day.",
    "Bread rises because yeast gives off gas.",
    "A compiler translates source code into machine instructions.",
]

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("question")
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
options = parser.parse_args()

tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
model: Any = AutoModel.from_pretrained(options.model)

mxops.accelerate()
model = mxops.hybridize(mxops.quantize(model), skip_padding=True)


@torch.no_grad()
def embed(texts: list[str]) -> torch.Tensor:
    batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
    return (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)


vectors = embed([options.question, *PASSAGES])
scores, rows = mxops.search(vectors[0], vectors[1:], k=2, metric="cosine")
for score, row in zip(scores, rows, strict=True):
    print(f"{score:.2f}  {PASSAGES[row]}")
