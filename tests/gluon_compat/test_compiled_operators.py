import pytest
import torch

from mxops.gluon_compat._operators.classic.indexing import pick
from mxops.gluon_compat._operators.classic.resizing import _repeat_pixels


def compiled(function):
    return torch.compile(function, backend="eager", fullgraph=True, dynamic=True)


def test_pick_compiles_when_only_one_batch_size_is_symbolic():
    data, index = torch.randn(5, 3), torch.tensor([0.0, 2, 1, 1, 0])
    torch._dynamo.mark_static(index, 0)
    assert torch.equal(compiled(pick)(data, index), pick(data, index))


@pytest.mark.parametrize("factor", [2, 3, 7])
def test_upsampling_compiles_with_symbolic_sizes(factor):
    image = torch.randn(2, 3, 47, 41)
    want = image.repeat_interleave(factor, 2).repeat_interleave(factor, 3)
    assert torch.equal(compiled(_repeat_pixels)(image, 47 * factor, 41 * factor), want)
