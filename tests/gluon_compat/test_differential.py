"""Replays every case against what real MXNet 1.9.1 answered.

MXOPS_FAMILIES=softmax,reduce in the environment selects families, and skips loading the others.
"""

import functools
import os

import pytest

import mxops.gluon_compat as mx

from differential import FAMILIES, answer, compare, load_cases, load_recording, raises

CHOSEN = os.environ.get("MXOPS_FAMILIES", ",".join(FAMILIES)).split(",")
recording = functools.cache(load_recording)


@pytest.mark.parametrize("family,name", [(family, name) for family in CHOSEN for name in load_cases(family)])
def test_case_matches_mxnet(family, name):
    assert name in recording(family), "this case has no recorded answer: run `make record`"
    case, want = load_cases(family)[name], recording(family)[name]
    compare(answer(mx, name, case, explain=not raises(want)), want, case.looseness)
