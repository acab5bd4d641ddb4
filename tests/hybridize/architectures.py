"""Small models of many architectures, with random weights. As a script, it lists what is captured."""

import random
import sys

import torch
import transformers as hf
from torch import nn
from torch.utils._pytree import tree_leaves

import mxops

WIDE = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_hidden_layers": 3}
TEXT = WIDE | {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
SEQ2SEQ = {"vocab_size": 99, "d_model": 32, "pad_token_id": 0, "eos_token_id": 2, "decoder_start_token_id": 1}
BART = SEQ2SEQ | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"layers": 3, "attention_heads": 4, "ffn_dim": 48}.items()
}
PATCHES = WIDE | {"image_size": 32, "patch_size": 8}
DECODERS = {
    "llama": GROUPED | {"num_hidden_layers": 8},
    "mistral": GROUPED | {"sliding_window": 6},
    "qwen2": GROUPED,
    "qwen3": GROUPED,
    "gemma": GROUPED,
    "gemma2": GROUPED | {"sliding_window": 6},
    "phi": TEXT,
    "phi3": TEXT,
    "gpt2": TEXT | {"scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": TEXT,
    "gptj": TEXT | {"rotary_dim": 4},
    "opt": TEXT | {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "bloom": TEXT,
    "mixtral": GROUPED | {"num_local_experts": 3},
}
ENCODERS = {
    "bert": TEXT,
    "roberta": TEXT,
    "distilbert": TEXT | {"hidden_dim": 48},
    "albert": TEXT | {"embedding_size": 16},
    "mpnet": TEXT,
    "electra": TEXT | {"embedding_size": 16},
    "deberta-v2": TEXT,
    "modernbert": TEXT | {"cls_token_id": 1, "sep_token_id": 2, "local_attention": 4},
    "convbert": TEXT | {"embedding_size": 32},
}
TRANSLATORS = {"t5": SEQ2SEQ | {"d_kv": 8, "d_ff": 48, "num_layers": 3, "num_heads": 4}, "bart": BART}
VISION = {
    "vit": PATCHES,
    "dinov2": PATCHES,
    "swin": {"image_size": 32, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 2], "window_size": 2},
    "resnet": {"embedding_size": 16, "hidden_sizes": [64, 96], "depths": [2, 2]},
    "regnet": {"embedding_size": 16, "hidden_sizes": [32, 48], "depths": [1, 2], "groups_width": 8},
    "convnext": {"hidden_sizes": [16, 24], "depths": [1, 2], "num_stages": 2},
    "mobilenet_v2": {"depth_multiplier": 0.35, "image_size": 32},
    "segformer": {"num_encoder_blocks": 2, "hidden_sizes": [16, 32], "depths": [1, 1], "sr_ratios": [2, 1]},
}


class Dense(nn.Module):
    """Joins and in-place operators, as in DenseNet, U-Net and torchvision's ResNet."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(True))
        self.grow = nn.Sequential(
            nn.BatchNorm2d(16), nn.Hardswish(True), nn.Conv2d(16, 16, 3, padding="same")
        )
        self.down = nn.Sequential(nn.Conv2d(32, 24, 1), nn.MaxPool2d(2), nn.GroupNorm(4, 24), nn.SiLU())
        self.up, self.skip = nn.ConvTranspose2d(24, 16, 2, 2), nn.Conv2d(16, 16, 3, padding=1, bias=False)

    def forward(self, pixel_values):
        x = self.stem(pixel_values)
        y = self.skip(self.up(self.down(torch.cat([x, self.grow(x)], 1))))
        y += x
        return y.relu_(), y.view(len(y), -1).mean(1)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True)
        self.words, self.lstm = nn.Embedding(99, 32), nn.LSTM(32, 32, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, input_ids, attention_mask):
        return self.lstm(self.encoder(self.words(input_ids), src_key_padding_mask=attention_mask == 0))[0]


OWN = {"dense": Dense, "recurrent": Recurrent}
NAMES = [*DECODERS, *ENCODERS, *TRANSLATORS, *VISION, *OWN]


def build(name, **changes):
    torch.manual_seed(0)
    if name in OWN:
        model = OWN[name]()
    else:
        auto = hf.AutoModel
        auto = (
            hf.AutoModelForCausalLM
            if name in DECODERS
            else hf.AutoModelForSeq2SeqLM
            if name in TRANSLATORS
            else auto
        )
        settings = (DECODERS | ENCODERS | TRANSLATORS | VISION)[name] | changes
        model = auto.from_config(hf.AutoConfig.for_model(name, **settings))
    with torch.no_grad():  # norms and biases start as constants, which would hide a mix-up
        for key, x in model.state_dict().items():
            if x.is_floating_point() and x.dim() == 1:
                x.add_(torch.rand_like(x) * 0.2)
            elif x.is_floating_point() and "mask" not in key and x.dim() == 2:
                x.normal_(0, x.size(1) ** -0.5)
    return model.eval()


def tokens(chance, pads_left=False):
    lengths = [chance.randint(4, 14) for _ in range(chance.randint(2, 4))]
    mask = (torch.arange(max(lengths) + 1) < torch.tensor(lengths)[:, None]).long()
    mask = mask.flip(1) if pads_left else mask
    return {"input_ids": torch.randint(3, 99, mask.shape) * mask, "attention_mask": mask}


@torch.no_grad()
def answers(name, model, seed):
    """Every tensor of one call, or of a short generation."""
    chance = random.Random(seed)
    torch.manual_seed(seed)
    if name in DECODERS or name in TRANSLATORS:
        options = {
            "min_new_tokens": 4,
            "max_new_tokens": 4,
            "output_logits": True,
            "return_dict_in_generate": True,
        }
        result = model.generate(**tokens(chance, name in DECODERS), **options, do_sample=False)
        return [result.sequences, *result.logits]
    if name in VISION or name == "dense":
        result = model(torch.randn(chance.randint(2, 4), 3, 32, 32))
    else:
        result = model(**tokens(chance))
    return [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]


def check(name, seeds=range(3)):
    """Returns the hybridized model."""
    plain, fast = build(name), mxops.hybridize(build(name))
    for seed in seeds:
        for got, wanted in zip(answers(name, fast, seed), answers(name, plain, seed), strict=True):
            torch.testing.assert_close(
                got, wanted, rtol=1e-4, atol=2e-5 * max(1, wanted.abs().max()), check_stride=True
            )
    return fast


if __name__ == "__main__":
    hf.logging.set_verbosity_error()
    for each in sys.argv[1:] or NAMES:
        print(f"{each:14}{mxops.explain(check(each)).splitlines()[0]}", flush=True)
