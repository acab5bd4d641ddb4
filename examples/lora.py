"""Fine-tunes a language model in bfloat16 with LoRA, on a text file. It needs transformers and peft.

python examples/lora.py README.md adapter/ [--model NAME_OR_FOLDER] [--steps 20]
"""

import argparse
import time
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import mxops

BATCH, LENGTH = 2, 128

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("text", type=Path, help="in UTF-8")
parser.add_argument("adapter", help="the folder in which to save it")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, default=20)
options = parser.parse_args()

tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
tokens = torch.tensor(tokenizer.encode(options.text.read_text("utf-8-sig")))
if len(tokens) < 2:
    parser.error(f"{options.text} has no text to learn")
windows = tokens.unfold(0, min(LENGTH, len(tokens)), 1)

mxops.accelerate()

model: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
model = get_peft_model(model, LoraConfig(target_modules="all-linear")).train()
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
for step in range(1, options.steps + 1):
    start, batch = time.perf_counter(), windows[torch.randint(len(windows), (BATCH,))]
    loss = model(batch, labels=batch, use_cache=False).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.3f}, {time.perf_counter() - start:.1f} s")
model.save_pretrained(options.adapter)
