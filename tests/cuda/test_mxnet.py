"""MXNet's recorded answers, replayed on `mx.gpu(0)`."""

import collections
import os
import re

import pytest

import mxops.gluon_compat as mx

from differential import FAMILIES, answer, compare, load_cases, load_recording, raises

# Of each operator, class or function. A real GPU takes them all.
CASES_ON_A_PRETEND_GPU = int(os.environ.get("MXOPS_PRETEND_CASES", 3))
ASSUME_THE_CPU = re.compile(
    r"Block__save|Module__shared|Parameter|Constant\(|SequentialModule\(loss='python'"  # as in MXNet
    r"|files\(|.*__getstate__"  # files name the context
    r"|topk\(\[1,2,2,1,2\]"  # torch's top-k leaves the order of ties open
    r"|relu\(\[nan"  # looking for a NaN would make every step wait for the GPU
)
NAMED_BY_NUMPY = re.compile(r", ctx=gpu\(0\)| @gpu\(0\)$")  # mx.np prints no context for the CPU
BEYOND_PRETENCE = re.compile(r"from_dlpack|.*SyncBatchNorm")


class WithFirstCpuAs:
    """The package, with another context for `mx.cpu(0)`."""

    def __init__(self, ctx):
        self.cpu = lambda number=0: mx.cpu(number) if number else ctx

    def __getattr__(self, name):
        return getattr(mx, name)


def without_contexts(value):
    if isinstance(value, dict):
        return {
            k: item if k == "values" else without_contexts(item) for k, item in value.items() if k != "ctx"
        }
    if isinstance(value, list):
        return list(map(without_contexts, value))
    return NAMED_BY_NUMPY.sub("", value).replace("gpu(0)", "cpu(0)") if isinstance(value, str) else value


@pytest.mark.parametrize("family", FAMILIES)
def test_recorded_answers(family, gpu, ctx):
    recording, seen, failures = load_recording(family), collections.Counter(), []
    for name, case in load_cases(family).items():
        want = recording[name]
        seen[case.subject] += not raises(want)
        is_enough = raises(want) or seen[case.subject] > CASES_ON_A_PRETEND_GPU or BEYOND_PRETENCE.match(name)
        if ASSUME_THE_CPU.match(name) or (gpu.type != "cuda" and is_enough):
            continue
        try:
            with ctx:
                got = answer(WithFirstCpuAs(ctx), name, case, explain=not raises(want))
            compare(without_contexts(got), without_contexts(want), case.looseness)
        except Exception as error:
            failures.append(f"{name}: {type(error).__name__}: {' '.join(str(error).split()):.300}")
    assert not failures, "\n".join(failures)
