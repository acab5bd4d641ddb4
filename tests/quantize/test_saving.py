"""Quantized weights in a state_dict."""

import pytest
import torch
from torch import nn

import mxops

from support import assert_identical, output_of, run_python


def model(bits=8, device="cpu", width=64):
    with torch.device(device):
        layers = nn.Sequential(
            nn.Embedding(300, 64), nn.Linear(64, width), nn.Linear(width, 64), nn.Linear(64, 300)
        )
    layers[3].weight = layers[0].weight
    return mxops.quantize(layers, bits)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_it_loads_without_float_weights(bits, device, tmp_path):
    saved, tokens = model(bits), torch.arange(9)
    state = saved.state_dict()
    assert {type(x) for x in state.values()} == {torch.Tensor}
    assert len({x.data_ptr() for x in state.values()}) == len(state) and all(
        x.is_contiguous() for x in state.values()
    )
    torch.save(state, tmp_path / "state.pt")
    loaded = model(bits, device)
    loaded.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True), assign=device == "meta")
    assert_identical(loaded(tokens), saved(tokens))
    assert loaded[0].quantized_weight is loaded[3].quantized_weight and len(loaded.state_dict()) == len(state)
    assert "quantized_weight.codes" in loaded[3].state_dict()


def test_float_and_quantized_weights_are_never_mistaken_for_each_other():
    plain, quantized = nn.Linear(64, 64), mxops.quantize(nn.Linear(64, 64))
    with pytest.raises(RuntimeError, match="size mismatch for weight"):
        plain.load_state_dict(quantized.state_dict(), strict=False)
    with pytest.raises(RuntimeError, match="'weight' is float"):
        quantized.load_state_dict(plain.state_dict(), strict=False)


def test_the_floats_leave_memory_one_layer_at_a_time(tmp_path):
    code = """
        import torch, mxops
        def megabytes(name):
            return next(int(line.split()[1]) / 1024 for line in open("/proc/self/status") if name in line)
        def layers():
            return torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(64)))
        mxops.quantize(torch.nn.Linear(1024, 1024))
        torch.save(layers().state_dict(), "floats.pt")
        for is_mapped in (False, True):
            mxops._loader.native.trim_heap()
            before, model = megabytes("VmRSS"), layers()
            state = torch.load("floats.pt", mmap=True)
            state["0.weight"].add_(1)
            if is_mapped:
                model.load_state_dict(state, assign=True)
                mxops._loader.native.trim_heap()
            open("/proc/self/clear_refs", "w").write("5")
            mxops.quantize(model)
            assert megabytes("VmHWM") - before < 256 + 24 and megabytes("VmRSS") - before < 1.15 * 69 + 8
            assert state["0.weight"].min() > 0.9 and state["1.weight"].any()
            del model, state
        print("freed")
    """
    assert output_of(run_python(code, cwd=tmp_path)).split()[-1] == "freed"


def test_version_1_opens():
    state = {
        "quantized_weight.codes": torch.full((1, 1, 4, 16, 4), 0x9A, dtype=torch.uint8),
        "quantized_weight.scales": torch.full((1, 1, 16), 0.5, dtype=torch.bfloat16),
        "quantized_weight.profile": torch.tensor([[1.0], [2.0]]).repeat(1, 32),
        "quantized_weight.header": torch.tensor([1, 4, 16, 32, 3294293589]),
    }
    layer = mxops.quantize(nn.Linear(32, 16, bias=False), 4)
    layer.load_state_dict(state)
    assert layer.weight.tolist() == [[3.0] * 16 + [2.0] * 16] * 16


@pytest.mark.parametrize(
    "part,damage,message",
    [
        ("codes", lambda x: x.flip(0), "'1.quantized_weight' are damaged: their checksum is wrong"),
        ("scales", lambda x: x * torch.nan, "their checksum is wrong"),
        ("scales", lambda x: x.half(), "their scales should be torch.bfloat16"),
        ("codes", lambda x: x[:1], r"their codes should be torch.uint8 \[4, 2, 8, 16, 4\]"),
        ("codes", lambda x: None, "they lack their codes"),
        ("header", lambda x: x + 1, "format version 2, and this mxops reads version 1"),
        ("header", lambda x: x.float(), "not a vector of int64"),
        ("header", lambda x: x[:4], "their header should be"),
    ],
)
def test_damage_is_named_and_not_loaded(part, damage, message):
    state, target = model().state_dict(), model()
    before, key = target[1].weight.clone(), f"1.quantized_weight.{part}"
    state[key] = damage(state[key])
    with pytest.raises(RuntimeError, match=message):
        target.load_state_dict(state, strict=False)
    assert_identical(target[1].weight.clone(), before)


def test_another_width_shape_or_an_absent_matrix_is_refused():
    with pytest.raises(RuntimeError, match="saved with bits=8, and this model has bits=4"):
        model(4).load_state_dict(model(8).state_dict())
    with pytest.raises(RuntimeError, match=r"saved with the shape \[64, 64\], and this model has \[60, 64\]"):
        model(width=60).load_state_dict(model().state_dict())
    target = model()
    target.load_state_dict(state := model().state_dict())
    with pytest.raises(RuntimeError, match="Missing key.*0.quantized_weight.codes"):
        target.load_state_dict({key: x for key, x in state.items() if not key.startswith("0.")})
