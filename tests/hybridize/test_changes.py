"""Whatever is done to a hybridized model, it answers as its plain twin does."""

import copy
import functools
import random
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from twins import agree, captures_of, is_captured, warmed_twins

import mxops

SHIFT = 0.0


class PerThread(threading.local):
    sign = 1.0

    def __init__(self):
        self.own = 1.0


class Network(nn.Module):
    factor = 1.0

    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32)
        self.head, self.twin, self.offset = nn.Linear(32, 32), nn.Linear(32, 32), torch.zeros(32)
        self.twin.weight, self.gain, self.steps = self.head.weight, 1.0, [1.0]
        self.settings = types.SimpleNamespace(scale={"by": 1.0})
        self.view_of_weights = self.convolution.weight.detach().numpy()

    def forward(self, x):
        y = self.twin(self.head(self.norm(self.convolution(x)).relu().mean((2, 3))))
        return self.finish(y * self.gain * self.factor * sum(self.steps) * self.settings.scale["by"])

    def finish(self, y, power=1):
        return y**power + self.offset + SHIFT


CHANGES = {
    "weights loaded": lambda m, _: m.load_state_dict({k: v * 2 for k, v in m.state_dict().items()}),
    "written through data": lambda m, _: m.convolution.weight.data.mul_(-2),
    "written through an older array": lambda m, _: np.negative(m.view_of_weights, m.view_of_weights),
    "statistics written": lambda m, _: m.norm.running_mean.numpy().fill(1),
    "data of another shape": lambda m, _: setattr(m.convolution.weight, "data", torch.ones(32, 16, 1, 1)),
    "another memory format": lambda m, _: m.to(memory_format=torch.channels_last),
    "a weight untied": lambda m, _: setattr(m.twin, "weight", nn.Parameter(torch.eye(32))),
    "a layer replaced": lambda m, _: setattr(m, "norm", nn.Identity()),
    "a layer's setting": lambda m, _: setattr(m.convolution, "stride", (2, 2)),
    "a layer's class": lambda m, _: setattr(m.norm, "__class__", nn.Identity),
    "a layer's forward": lambda m, _: setattr(m.head, "forward", torch.neg),
    "a number": lambda m, _: setattr(m, "gain", 3.0),
    "a list grown": lambda m, _: m.steps.append(2.0),
    "a list written": lambda m, _: m.steps.__setitem__(0, 5.0),
    "a dict in an object": lambda m, _: m.settings.scale.update(by=2.0),
    "a tensor rebound": lambda m, _: setattr(m, "offset", torch.ones(32)),
    "a class's number shadowed": lambda m, _: setattr(m, "factor", 2.0),
    "a hook": lambda m, _: m.norm.register_forward_hook(lambda layer, inputs, output: -output),
    "a hook on the model": lambda m, _: m.register_forward_pre_hook(lambda layer, inputs: -inputs[0]),
    "one layer set to train": lambda m, _: m.norm.train(),
    "a parametrization": lambda m, _: nn.utils.parametrize.register_parametrization(
        m.head, "bias", nn.Tanh()
    ),
    "a function of torch": lambda _, patch: patch.setattr(nn.functional, "linear", lambda x, *_: -x),
    "a global": lambda _, patch: patch.setitem(globals(), "SHIFT", 4.0),
    "a class's number": lambda _, patch: patch.setattr(Network, "factor", 2.0),
    "a class's method": lambda _, patch: patch.setattr(Network, "finish", lambda self, y: -y),
    "a class's forward": lambda _, patch: patch.setattr(
        Network, "forward", lambda self, x: self.convolution(x)
    ),
    "a torch class's forward": lambda _, patch: patch.setattr(nn.Linear, "forward", lambda self, x: -x),
    "a default argument": lambda _, patch: patch.setattr(Network.finish, "__defaults__", (2,)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_later_change_is_seen(change, monkeypatch):
    x = torch.randn(2, 16, 12, 12)
    fast, plain = warmed_twins(Network, x)
    assert sys.version_info >= (3, 12) or fast._compiled_call_impl.entrances[0]._witness
    for model in (fast, plain):
        CHANGES[change](model, monkeypatch)
    for _ in range(2):
        agree(fast, plain, x)
    torch.testing.assert_close(fast.state_dict(), plain.state_dict())


def test_a_change_of_dtype_is_seen_where_the_input_keeps_its_own():
    build = lambda: nn.Sequential(nn.Embedding(9, 16), nn.Linear(16, 8), nn.LayerNorm(8))  # noqa: E731
    fast, plain = warmed_twins(build, tokens := torch.arange(9)[None])
    agree(fast.double(), plain.double(), tokens)


def test_a_global_hook_is_seen():
    fast, plain = warmed_twins(Network, x := torch.randn(2, 16, 12, 12))
    with nn.modules.module.register_module_forward_hook(lambda layer, inputs, output: output + 1):
        agree(fast, plain, x)


@pytest.mark.parametrize("name", ["sign", "own"])
def test_a_threads_own_setting_is_seen(name):
    settings, x = PerThread(), torch.randn(3, 8)
    fast, plain = warmed_twins(lambda: Impure(lambda _, y: y * getattr(settings, name)), x)

    def in_a_thread():
        setattr(settings, name, -1.0)
        agree(fast, plain, x)

    with ThreadPoolExecutor() as pool:
        pool.submit(in_a_thread).result()
    agree(fast, plain, x)


def test_quantizing_afterwards_is_seen():
    build = lambda: nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 64))  # noqa: E731
    fast, plain = warmed_twins(build, x := torch.randn(3, 256))
    agree(mxops.quantize(fast), mxops.quantize(plain), x)
    assert is_captured(fast)


class Impure(nn.Linear):
    def __init__(self, effect):
        super().__init__(8, 8)
        self.effect, self.calls, self.seen = effect, 0, []
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        return self.effect(self, super().forward(x))


def count(self, y):
    self.calls += 1
    return y * self.calls


def collect(self, y):
    self.seen.append(y)
    return y + len(self.seen)


def write_between(self, y):
    early = nn.functional.linear(y, self.weight)
    y.view(-1)[::2] = 7
    self.total += early.sum(0)
    return (early + y).relu() + self.total


EFFECTS = {
    "count": count,
    "collect": collect,
    "write between": write_between,
    "python's random": lambda _, y: y * random.random(),
    "numpy's random": lambda _, y: y * np.random.rand(),
    "torch's random": lambda _, y: nn.functional.dropout(y, 0.5) + torch.randn_like(y),
    "branch on a value": lambda _, y: y if y.sum() > 0 else -y,
    "size from values": lambda _, y: y[y > 0].mean(),
    "number from a value": lambda _, y: y * y.max().item(),
    "through data": lambda _, y: y.data * 2,
    "autocast": lambda self, y: torch.autocast("cpu")(torch.mm)(y, self.weight),
    "gradient": lambda _, y: torch.func.grad(lambda x: x.square().sum())(y),
    "cond": lambda _, y: torch.cond(y.sum() > 0, torch.sin, torch.cos, (y,)),
}


@pytest.mark.parametrize("effect", EFFECTS)
def test_effects_happen_on_every_call(effect):
    fast, plain = warmed_twins(functools.partial(Impure, EFFECTS[effect]))
    for seed in range(10):
        results = []
        for model in (fast, plain):
            random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
            with torch.no_grad():
                results.append(
                    copy.deepcopy((model(torch.randn(3, 8)), model.calls, model.seen, model.total))
                )
        torch.testing.assert_close(*results)
    assert captures_of(fast) <= 6
