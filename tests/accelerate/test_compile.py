import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support import assert_identical, output_of, run_python

pytestmark = pytest.mark.slow


def ours_in(step):
    step()
    with torch.profiler.profile() as profile:
        step()
    return {event.name.removeprefix("mxops::") for event in profile.events() if "mxops::" in event.name}


def test_torch_finds_the_backend_without_an_import():
    assert "mxops" in output_of(run_python("import torch; print(torch.compiler.list_backends())"))


def test_values_and_gradients_with_dynamic_shapes_and_plain_inductor_stays_plain():
    def function(x):
        return (x.softmax(1) + F.log_softmax(x, 0)).topk(3).values

    def step(call, rows):
        x = torch.randn(rows, 20, generator=torch.Generator().manual_seed(0), requires_grad=True)
        y = call(x)
        return y, torch.autograd.grad(y.square().sum(), x)[0]

    compiled = torch.compile(function, backend="mxops", fullgraph=True, dynamic=True)
    for rows in (5, 9):
        torch.testing.assert_close(step(compiled, rows), step(function, rows))
    assert ours_in(lambda: step(compiled, 5)) == {
        "fast_softmax",
        "fast_log_softmax",
        "_softmax_backward",
        "topk",
    }
    assert not ours_in(lambda: step(torch.compile(function, fullgraph=True, dynamic=True), 5))


def test_each_dropout_has_its_own_mask_and_backward_uses_it():
    compiled = torch.compile(
        lambda x: (F.dropout(x, 0.3), F.dropout(x, 0.3)), backend="mxops", mode="default"
    )
    x = torch.ones(5000, requires_grad=True)
    first, second = compiled(x)
    assert 0.35 < (first != second).float().mean() < 0.5 and not torch.equal(compiled(x)[0], first)
    assert_identical(torch.autograd.grad((first - 2 * second).sum(), x)[0], first - 2 * second)


def test_it_reaches_into_attention_and_keeps_no_mask():
    layer = torch.compile(nn.MultiheadAttention(8, 2, dropout=0.1), backend="mxops", fullgraph=True)
    x, saved = torch.randn(5, 3, 8), []

    def step():
        layer(x, x, x, need_weights=False)[0].sum().backward()

    assert ours_in(step) == {"fast_softmax", "_softmax_backward", "_seeded_dropout"}
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        step()
    assert saved and not any(t.dtype == torch.bool and t.shape[-1] == 5 for t in saved)


@torch.no_grad()
def test_inference_gets_the_patterns_of_hybridize():
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Linear(7, 8), nn.GELU(), nn.LayerNorm(8)
    model = nn.Sequential(*layers).eval()
    compiled = torch.compile(model, backend="mxops", fullgraph=True)
    for batch in (2, 3, 4):
        x = torch.randn(batch, 3, 9, 9)
        torch.testing.assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4, check_stride=True)
    assert ours_in(lambda: compiled(x)) == {"_convolve", "_linears", "_normalize"}


def test_a_second_process_finds_the_first_ones_work(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    program = """import torch
torch.compile(lambda x: x @ x, backend="mxops")(torch.ones(8, 8))
print(torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])"""
    assert [output_of(run_python(program)).split()[-1] for _ in range(2)] == ["0", "1"]
