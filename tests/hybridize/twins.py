"""A hybridized model beside a plain one with the same weights."""

import copy

import torch

import mxops


def warmed_twins(build, *inputs, **options):
    torch.manual_seed(0)
    plain = build().eval()
    torch.manual_seed(0)
    fast = mxops.hybridize(build().eval(), **options)
    for _ in range(4 if inputs else 0):
        agree(fast, plain, *inputs)
    return fast, plain


@torch.no_grad()
def agree(fast, plain, *inputs, tolerance=1e-4):
    own, others = copy.deepcopy(inputs), copy.deepcopy(inputs)
    torch.testing.assert_close(fast(*own), plain(*others), rtol=tolerance, atol=tolerance, check_stride=True)
    torch.testing.assert_close(*([x for x in each if isinstance(x, torch.Tensor)] for each in (own, others)))


def is_captured(module):
    return module._compiled_call_impl.reason is None


def captures_of(module):
    return len(module._compiled_call_impl.kin.captures)


def operators_of(module):
    return module._compiled_call_impl.entrances[0].capture.captured.program.operators
