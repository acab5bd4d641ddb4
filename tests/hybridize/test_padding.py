import random

import pytest
import torch
import torch.nn.functional as F
from architectures import build, tokens
from torch import nn
from torch.testing import assert_close
from twins import warmed_twins

import mxops


class Encoder(nn.Module):
    def __init__(self, head, visible=lambda mask: mask[:, None, None].bool()):
        super().__init__()
        self.words, self.qkv, self.conv = (
            nn.Embedding(99, 16),
            nn.Linear(16, 48),
            nn.Conv1d(16, 16, 3, padding=1),
        )
        self.head, self.visible = head, visible

    def forward(self, input_ids, attention_mask):
        x = self.words(input_ids)
        heads = self.qkv(x).unflatten(2, (6, 8)).transpose(1, 2).chunk(3, 1)
        y = F.scaled_dot_product_attention(*heads, self.visible(attention_mask)).transpose(1, 2)
        return self.head(self, x + y.reshape(x.shape), attention_mask)


def batches():
    for seed in range(3):
        yield tokens(random.Random(seed))
    yield tokens(random.Random(0), pads_left=True)
    for mask in ([[1, 0, 1, 0], [0, 0, 0, 0], [0, 1, 1, 1]], [[1, 1, 1]] * 2, [[1, 1, 0, 0]]):
        yield {
            "input_ids": torch.randint(3, 99, torch.tensor(mask).shape),
            "attention_mask": torch.tensor(mask),
        }


@torch.no_grad()
@pytest.mark.parametrize("name", ["own", "bert", "mpnet", "distilbert", "modernbert"])
def test_kept_positions_are_the_plain_models_and_others_zero(name):
    fast, plain = warmed_twins(
        lambda: Encoder(lambda m, x, _: (x,)) if name == "own" else build(name), skip_padding=True
    )
    for batch in batches():
        got, wanted, kept = fast(**batch), plain(**batch), batch["attention_mask"].bool()
        # A pooler reads the first position, so where that is padding all are computed.
        is_read = len(wanted) > 1 and not kept[:, 0].all()
        assert_close(got[0], wanted[0] * (kept | is_read)[..., None], rtol=1e-4, atol=1e-4, check_stride=True)
        assert_close(got[1:], wanted[1:], rtol=1e-4, atol=1e-4)
        assert "; padding is skipped" in mxops.explain(fast)


REACHING = {
    "a mean over all": {"head": lambda m, x, _: x.mean(1)},
    "a convolution": {"head": lambda m, x, _: m.conv(x.mT)},
    "the last position": {"head": lambda m, x, _: x[:, -1]},
    "a shift": {"head": lambda m, x, _: x.roll(1, 1)},
    "a softmax over positions": {"head": lambda m, x, _: x.softmax(1)},
    "the inverse mask": {"head": lambda m, x, mask: (x * (1 - mask)[..., None]).sum(1)},
    "a weak mask": {"head": lambda m, x, _: x, "visible": lambda mask: (mask[:, None, None] - 1) * 3.0},
    "a mask that shows some padding": {
        "head": lambda m, x, _: x,
        "visible": lambda mask: (mask + mask.roll(1, 1))[:, None, None] > 0,
    },
}


@torch.no_grad()
@pytest.mark.parametrize("case", REACHING)
def test_where_padding_reaches_a_result_all_is_computed(case):
    fast, plain = warmed_twins(lambda: Encoder(**REACHING[case]), skip_padding=True)
    for batch in list(batches())[:3]:
        assert_close(fast(**batch), plain(**batch), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_a_masked_mean_needs_no_padding():
    mean = lambda m, x, mask: (x * mask.unsqueeze(-1).expand(x.size()).float()).sum(1)  # noqa: E731
    fast, plain = warmed_twins(lambda: Encoder(mean), skip_padding=True)
    for batch in batches():
        assert_close(fast(**batch), plain(**batch), rtol=1e-4, atol=1e-4)
        assert "; padding is skipped" in mxops.explain(fast)
