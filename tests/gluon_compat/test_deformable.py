"""The gradients of the modulated convolution, which MXNet has only on GPUs."""

from functools import partial

import torch

from mxops.gluon_compat._operators.classic.deformable import modulated_deformable_convolution


def test_modulated_gradients_match_differences():
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 2, 3, 3), (2, 8, 2, 4), (2, 4, 2, 4), (2, 2, 1, 2), (2,)
    inputs = [
        torch.randn(shape, generator=generator, dtype=torch.float64, requires_grad=True) for shape in shapes
    ]
    settings = {"kernel": (1, 2), "stride": (2, 1), "pad": (0, 1), "num_filter": 2, "num_deformable_group": 2}
    assert torch.autograd.gradcheck(
        partial(modulated_deformable_convolution, **settings), inputs, fast_mode=True
    )
