"""What mxops.quantize reaches, and what it leaves."""

import copy
import pickle
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import mxops

from support import assert_identical, each_float, relative_error, with_layout

each_width = pytest.mark.parametrize("bits", [8, 4])
each_mode = pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
LIMITS = {8: 0.02, 4: 0.15}


def widths(model):
    return {
        name.rpartition(".")[0]: layer.bits
        for name, layer in model.named_modules(remove_duplicate=False)
        if hasattr(layer, "bits")
    }


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.inner, self.head = nn.Embedding(500, 64), nn.Linear(64, 64), nn.Linear(64, 500)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        return self.head(self.inner(self.table(tokens)).tanh())


@each_width
@each_float
@pytest.mark.parametrize("layout", ["contiguous", "permuted", "gapped"])
def test_a_layer_of_any_dtype_and_strides(bits, dtype, layout):
    layer, x = nn.Linear(77, 35, dtype=dtype), with_layout(torch.randn(2, 3, 77, dtype=dtype), layout)
    layer.weight.data = with_layout(layer.weight.data, layout)
    want, floats = layer(x).detach(), weakref.ref(layer.weight)
    assert mxops.quantize(layer, bits) is layer and isinstance(layer, nn.Linear) and floats() is None
    assert layer(x).dtype == layer.weight.dtype == dtype and relative_error(layer(x), want) < LIMITS[bits]


def test_tied_weights_stay_one_through_moves_copies_and_tying_again():
    model, tokens = Tied(), torch.randint(500, (2, 9))
    want = model(tokens)
    got = mxops.quantize(model, 4)(tokens)
    assert relative_error(got, want) < LIMITS[4] and widths(model) == {"table": 8, "inner": 4, "head": 8}
    model.head.weight = model.table.weight
    for other in (
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        model.double().float().to(memory_format=torch.channels_last),
    ):
        assert other.head.quantized_weight is other.table.quantized_weight
        assert_identical(other(tokens), got)
    scales = model.inner.quantized_weight.scales.clone()
    assert model.half()(tokens).dtype == torch.float16
    assert_identical(model.inner.quantized_weight.scales, scales)


@each_mode
@pytest.mark.parametrize("options", [{}, {"kdim": 40, "vdim": 50}, {"bias": False, "batch_first": True}])
@pytest.mark.parametrize("width", [64, 72])
def test_attention(mode, options, width):
    layer = nn.MultiheadAttention(width, 4, **options).eval()
    query, key, value = (torch.randn(5, 5, options.get(name, width)) for name in ("", "kdim", "vdim"))
    calls = [(query, key, value)] + [(query, query, query), (query, key, key)] * ("kdim" not in options)
    want = [layer(*call)[0] for call in calls]
    mxops.quantize(layer)
    with mode(), torch.profiler.profile() as profile:
        assert max(relative_error(layer(*call)[0], each) for call, each in zip(calls, want)) < LIMITS[8]
    names = {event.name for event in profile.events()}
    assert "mxops::quantized_linear" in names and (width % 16 or "mxops::quantized_rows" not in names)
    assert all(parameter.dim() == 1 for parameter in layer.parameters())


@each_mode
@pytest.mark.parametrize("skip", [(), "encoder.layers.0"])
def test_torchs_transformer_leaves_its_fast_path(mode, skip):
    model = nn.Transformer(64, 4, 2, 1, 128, batch_first=True).eval()
    x, padding = torch.randn(2, 9, 64), torch.arange(9) > torch.tensor([[5], [8]])
    masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
    want = model(x, x, **masks)
    with mode():
        assert relative_error(mxops.quantize(model, skip=skip)(x, x, **masks), want) < LIMITS[8]


@each_mode
@pytest.mark.parametrize(
    "use",
    [
        lambda w, x: F.linear(x, w),
        lambda w, x: x @ w.T,
        lambda w, x: x[..., :48] @ w,
        lambda w, x: F.linear(x, w[16:40], x[0, 0, :24]),
        lambda w, x: F.linear(x, w[3:]),
        lambda w, x: torch.einsum("abk,nk->abn", x, w),
        lambda w, x: F.embedding(torch.tensor([3, 1]), w) + w[3] + w[torch.tensor([1, 2])],
        lambda w, x: w.t().reshape(-1).double() * w.size(0),
        lambda w, x: torch.cat([w, w.data]).to(torch.bfloat16).contiguous(),
        lambda w, x: torch.tensor(w.detach().numpy()) + copy.deepcopy(w) + w.new_ones(1) + torch.ones_like(w),
    ],
)
def test_parents_may_read_the_weight(mode, use):
    layer, x = nn.Linear(64, 48), torch.randn(2, 3, 64)
    want = use(layer.weight, x)
    mxops.quantize(layer)
    with mode():
        assert relative_error(use(layer.weight, x), want) < LIMITS[8]


@each_mode
@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight.mul_(2),
        lambda layer: layer.weight.data[3].zero_(),
        lambda layer: layer.weight.__setitem__(0, 1.0),
        lambda layer: setattr(layer.weight, "data", torch.ones(48, 64)),
        lambda layer: setattr(layer, "weight", torch.ones(48, 64)),
        lambda layer: setattr(layer, "weight", nn.Parameter(torch.ones(48, 64))),
        lambda layer: torch.add(torch.ones(48, 64), 1, out=layer.weight),
        lambda layer: layer.weight.requires_grad_(),
        nn.Linear.reset_parameters,
    ],
)
def test_a_write_to_the_weight_is_refused_and_never_lost(mode, change):
    layer = mxops.quantize(nn.Linear(64, 48))
    with mode(), pytest.raises(RuntimeError, match="mxops: a quantized"):
        change(layer)


def test_subclasses_keep_their_own_forward_and_hooks():
    class Scaled(nn.Embedding):
        def forward(self, tokens):
            return super().forward(tokens) * 3

    class Doubled(nn.Linear):
        def forward(self, x):
            return F.linear(x, self.weight * 2, self.bias)

    model, tokens = nn.Sequential(Scaled(50, 64, padding_idx=0), Doubled(64, 32)), torch.arange(9)
    model[1].register_forward_hook(lambda layer, inputs, result: -result)
    want = model(tokens)
    assert relative_error(mxops.quantize(model)(tokens), want) < LIMITS[8] and widths(model) == {
        "0": 8,
        "1": 8,
    }
    assert (model[0](tokens)[0] == 0).all()


def test_it_says_what_it_left_and_why(capsys):
    model = nn.ModuleDict(
        {
            "plain": nn.Linear(640, 640),
            "tiny": nn.Linear(3, 2),
            "image": nn.Conv2d(3, 3, 3),
            "normed": nn.utils.parametrizations.weight_norm(nn.Linear(64, 64)),
            "bounded": nn.Embedding(64, 64, max_norm=1),
            "lazy": nn.LazyLinear(64),
            "tied": Tied(),
        }
    )
    mxops.quantize(model, skip=["head", model.tied.inner])
    said = capsys.readouterr().err
    assert widths(model) == {"plain": 8} and "1 to 8 bits, from 1.6 MB to 0.4 MB" in said
    for words in (
        "gain: tiny.weight",
        "Conv2d.weight: image",
        "parametrized: normed",
        "max_norm",
        "yet: lazy.weight",
    ):
        assert words in said
    assert "in skip: tied.table.weight, tied.inner.weight" in said
    mxops.quantize(model, 4, skip=nn.Embedding, quiet=True)
    assert widths(model) == {"plain": 8, "tied.inner": 4} and not capsys.readouterr().err


@pytest.mark.parametrize(
    "options,spoiler,kind,message",
    [
        ({"bits": 3}, 0, ValueError, "bits to be 8 or 4, got 3"),
        ({"bits": 8.0}, 0, ValueError, "bits to be 8 or 4"),
        ({"skip": ["0", "haed"]}, 0, ValueError, "skip has 'haed', which matches nothing"),
        ({"skip": 3}, 0, TypeError, "names, modules or classes, got int"),
        ({}, torch.nan, ValueError, "finite weights.*'1.weight'"),
        ({}, -torch.inf, ValueError, "finite weights.*'1.weight'"),
    ],
)
def test_an_error_leaves_the_model_as_it_was(options, spoiler, kind, message):
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64))
    model[1].weight.data[5, 5] = spoiler
    with pytest.raises(kind, match=message):
        mxops.quantize(model, **options)
    assert [type(layer) for layer in model] == [nn.Linear] * 2


def test_quantizing_again_changes_nothing_or_says_that_it_cannot():
    model, tokens = mxops.quantize(Tied()), torch.arange(9)
    want = model(tokens)
    assert_identical(mxops.quantize(model)(tokens), want)
    with pytest.raises(ValueError, match="already has bits=8"):
        mxops.quantize(model, 4)


def test_gradients_reach_inputs_and_biases_even_if_it_was_quantized_in_inference_mode():
    layer, x = nn.TransformerEncoderLayer(64, 4, 96, 0, "gelu"), torch.randn(5, 2, 64, requires_grad=True)
    wanted = [x, layer.linear1.bias, layer.self_attn.in_proj_bias]
    want = torch.autograd.grad(layer(x), wanted, x.detach().flip(0))
    with torch.inference_mode():
        mxops.quantize(layer)
    got = torch.autograd.grad(layer(x), wanted, x.detach().flip(0))
    assert max(map(relative_error, got, want)) < LIMITS[8]


def test_compile_and_export(tmp_path):
    model, tokens = mxops.quantize(Tied(), 4), torch.randint(500, (2, 9))
    program = torch.export.export(model, (tokens,), dynamic_shapes=[{1: torch.export.Dim.DYNAMIC}])
    torch.export.save(program, tmp_path / "model.pt2")
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for other in (torch.export.load(tmp_path / "model.pt2").module(), compiled):
        assert_identical(other(tokens[:, :5]), model(tokens[:, :5]))
    attention, x = mxops.quantize(nn.TransformerEncoderLayer(64, 4, 96).eval()), torch.randn(5, 2, 64)
    assert_close(
        torch.compile(attention, fullgraph=True, backend="aot_eager")(x), attention(x), atol=0.05, rtol=0
    )
