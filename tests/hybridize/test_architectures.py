import random

import pytest
import torch
from architectures import NAMES, answers, build, check, tokens
from twins import agree, captures_of, operators_of, warmed_twins

import mxops

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", NAMES)
def test_answers_are_the_plain_models(name):
    share = int(mxops.explain(check(name, range(2))).partition("%")[0])
    assert share >= (50 if name == "recurrent" else 99)


def test_a_decoder_is_captured_once_for_prompts_and_once_for_steps():
    block = check("llama").model.layers[5]
    wanted = {"_linears": 4, "_normalize": 2, "_rotate": 2, "_append": 2, "_attend": 1}
    assert captures_of(block) == 2 and wanted.items() <= operators_of(block).items()


@torch.no_grad()
@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 3},
        {"do_sample": True},
        {"cache_implementation": "static"},
        {"use_cache": False},
        {"output_hidden_states": True},
    ],
    ids=str,
)
def test_ways_to_generate(options):
    results = []
    for model in (mxops.hybridize(build("qwen2")), build("qwen2")):
        torch.manual_seed(0)
        results.append(model.generate(**tokens(random.Random(0), True), max_new_tokens=6, **options))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", ["gpt2", "bert"])
def test_quantized_models(name):
    wide = {"hidden_size": 128, "num_hidden_layers": 1}
    plain, fast = (mxops.quantize(build(name, **wide)) for _ in range(2))
    # A sum that rounds otherwise can move an input to the next byte.
    torch.testing.assert_close(
        answers(name, mxops.hybridize(fast), 0)[1], answers(name, plain, 0)[1], rtol=0, atol=0.1
    )
    assert mxops.explain(fast).startswith("100%")


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("width,batch_first", [(128, True), (128, False), (136, True)])
def test_torchs_own_transformer_keeps_its_quantized_kernels(width, batch_first):
    def transformer():
        return mxops.quantize(torch.nn.Transformer(width, 4, 1, 1, 160, batch_first=batch_first), quiet=True)

    fast, plain = warmed_twins(transformer)
    source, target = torch.randn(2, 5, 5, width)
    agree(fast, plain, source, target, tolerance=0.1)
    if width % 16:  # the keys then begin within a panel of rows
        assert "it multiplies by a part of a quantized weight" in mxops.explain(fast)
    else:
        assert operators_of(fast)["_attend"] == 3 and "quantized_rows" not in operators_of(fast)
