"""Answers a question with a language model in eight bits. It needs transformers.

python examples/chat.py "Why is the sky blue?" [--model NAME_OR_FOLDER] [--bits 4]
"""

import argparse
import time
from typing import Any

from transformers import AutoModelForCausalLM, AutoTokenizer

import mxops

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("question")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--bits", type=int, default=8)
parser.add_argument("--tokens", type=int, default=100, help="the most that the answer may have")
options = parser.parse_args()

tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
model: Any = AutoModelForCausalLM.from_pretrained(options.model)

mxops.accelerate()
model = mxops.hybridize(mxops.quantize(model, bits=options.bits))

messages = [{"role": "user", "content": options.question}]
prompt = tokenizer.apply_chat_template(
    messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
)
model.generate(**prompt, min_new_tokens=2, max_new_tokens=2)  # the first calls capture the model

start = time.perf_counter()
answer = model.generate(**prompt, max_new_tokens=options.tokens)[0, prompt["input_ids"].shape[1] :]
seconds = time.perf_counter() - start
print(tokenizer.decode(answer, skip_special_tokens=True))
print(f"{len(answer) / seconds:.0f} tokens a second")
