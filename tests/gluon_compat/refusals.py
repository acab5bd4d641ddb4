"""Tells a refusal of bad input from an accident that happens to have the type of MXNet's error."""

import dis
import re

# What torch, numpy and Python say where we leave the check to them.
LEFT_TO_LIBRARIES = re.compile(
    r"out of (range|bounds).*\d|slice (step|indices)|broadcast|division by zero|No such file|linalg\."
    r"|cholesky|(int|float)\(\) argument|'float' object cannot|__init__\(\) (missing|got)|must match"
    r"|is invalid for input|Mismatch of|Padding size|negative|cannot be (multiplied|identical)|repeated axis"
    r"|exceeds dimension|multiple times|equal size|does not match the length|same number of elements"
    r"|Kernel size|Output size|could not create|array of size 1|__array_(function|ufunc)__"
)


def is_refusal(error):
    while error.__cause__:
        error = error.__cause__
    trace = error.__traceback__
    while trace.tb_next:
        trace = trace.tb_next
    code = trace.tb_frame.f_code
    if "gluon_compat does not have" in str(error):
        return False
    is_ours = "mxops/gluon_compat/" in code.co_filename
    is_deliberate = dis.opname[code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"
    return (is_ours and is_deliberate) or bool(LEFT_TO_LIBRARIES.search(str(error)))
