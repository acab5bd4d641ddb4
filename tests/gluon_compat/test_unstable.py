"""torch's private names. When an upgrade changes one, it is here that a test fails."""

import re

import pytest
import torch

from mxops.gluon_compat._core import unstable

from support import ROOT


def test_no_other_module_uses_one():
    private = re.compile(r"\btorch(?!\.ops\.mxops)(\.\w+)*\._(?!_)\w+")
    paths = set(ROOT.glob("mxops/gluon_compat/**/*.py")) - {ROOT / "mxops/gluon_compat/_core/unstable.py"}
    assert not [(path.name, found[0]) for path in paths for found in private.finditer(path.read_text())]


def test_shares_memory():
    x = torch.ones(4)
    assert unstable.shares_memory(x[:2], x.data[2:]) and not unstable.shares_memory(x, x.clone())


def test_the_parts_of_a_coo_tensor_keep_their_repeats():
    x = torch.sparse_coo_tensor([[1, 1]], [2.0, 3.0], (3,), check_invariants=True)
    assert (unstable.stored_indices(x).tolist(), unstable.stored_values(x).tolist()) == ([[1, 1]], [2, 3])


def test_the_flags_of_the_build():
    assert unstable.HAS_LAPACK and torch.linalg.inv(torch.eye(2)).sum() == 2
    assert torch.distributed.is_nccl_available() == unstable.HAS_NCCL


@pytest.mark.parametrize("name", [name for name in vars(unstable) if name.startswith("foreach_")])
def test_a_call_on_lists_does_what_the_method_does(name):
    method = name.removeprefix("foreach_")
    stem = method.rstrip("_")
    count = 1 if stem in ("abs", "norm", "sign", "sqrt", "zero") else 3 if stem.startswith("addc") else 2
    tensors = [torch.rand(5) + 1 for _ in range(count)]
    want = getattr(tensors[0].clone(), stem if method == "maximum_" else method)(*tensors[1:])
    returned = getattr(unstable, name)(*([tensor] for tensor in tensors))
    torch.testing.assert_close(tensors[0] if method.endswith("_") else returned[0], want)


@pytest.mark.parametrize("name,settings", [("sgd", {"momentum": 0.5, "wd": 0.1}), ("adam", {"wd": 0.1})])
def test_a_fused_step_matches_one_in_float64(name, settings):
    """Only float32 takes the fused kernels."""
    import mxops.gluon_compat as mx

    weights = [mx.nd.arange(1, 7, dtype=dtype) for dtype in ("float32", "float64")]
    for weight in weights:
        update = mx.optimizer.get_updater(mx.optimizer.create(name, learning_rate=0.1, **settings))
        for _ in range(3):
            update(0, weight.sin(), weight)
    torch.testing.assert_close(weights[0].handle, weights[1].handle.float())


def test_an_exported_size_may_be_one_and_may_follow_a_value():
    class Counted(torch.nn.Module):
        def forward(self, x):
            count = x.sum().long().item()
            unstable.check_size(count >= 1)
            return x.T.flatten(), torch.arange(count)

    free = torch.export.Dim.DYNAMIC
    with unstable.sizes_left_open(has_sequences=False):
        program = torch.export.export(Counted(), (torch.ones(2, 3),), dynamic_shapes=((free, free),))
    unstable.allow_sizes_of_one(program)
    assert [part.tolist() for part in program.module()(torch.ones(1, 2))] == [[1, 1], [0, 1]]
