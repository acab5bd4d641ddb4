import itertools

import numpy as np

from differential import Cases, Input, given, normal, uniform

cases = Cases()
BOTH = (False, True)


def regular(*shape):
    """Far from singular, as is each of its triangles."""
    return Input(f"regular{shape}", lambda random: random.uniform(-1, 1, shape) + 3 * np.eye(shape[-1]))


def definite(*shape):
    def draw(random):
        factor = random.uniform(-1, 1, shape)
        return factor @ factor.swapaxes(-1, -2) + np.diag(2.0 * np.arange(1, shape[-1] + 1))

    return Input(f"definite{shape}", draw)


for batch, dtype in [((), "float32"), ((2,), "float64"), ((2, 1), "float32")]:
    square, symmetric = regular(*batch, 3, 3).astype(dtype), definite(*batch, 3, 3).astype(dtype)
    wide, tall = normal(*batch, 2, 3).astype(dtype), normal(*batch, 3, 2).astype(dtype)
    for a, b in itertools.product(BOTH, BOTH):
        operands = tall if a else wide, wide if b else tall
        cases.operator("linalg.gemm2", *operands, transpose_a=a, transpose_b=b, alpha=0.5)
        addend = normal(*batch, 2, 2).astype(dtype)
        cases.operator("linalg.gemm", *operands, addend, transpose_a=a, transpose_b=b, alpha=2.0, beta=-0.5)
    for transpose in BOTH:
        cases.operator("linalg.syrk", wide, transpose=transpose, alpha=1.5)
    for name, transpose, right, lower in itertools.product(("trmm", "trsm"), BOTH, BOTH, BOTH):
        attributes = {"transpose": transpose, "rightside": right, "lower": lower, "alpha": 2.0}
        cases.operator(f"linalg.{name}", square, wide if right else tall, **attributes)
    for name in ("inverse", "det", "slogdet", "sumlogdiag", "potri"):
        cases.operator(f"linalg.{name}", square)
    cases.operator("linalg.potri", square, lower=False)
    cases.operator("linalg.potrf", symmetric)
    cases.operator("linalg.potrf", symmetric, lower=False)
    cases.operator("linalg.syevd", symmetric, looseness=4)  # eigenvectors magnify rounding
    cases.operator("linalg.gelqf", regular(*batch, 3, 3).astype(dtype))
    cases.operator("linalg.gelqf", wide)
    for offset in (-1, 0, 2):
        cases.operator("linalg.extractdiag", square, offset=offset)
        cases.operator("linalg.makediag", normal(*batch, 2).astype(dtype), offset=offset)
        for lower in BOTH:
            cases.operator("linalg.extracttrian", square, offset=offset, lower=lower)
            cases.operator("linalg.maketrian", normal(*batch, 6).astype(dtype), offset=offset, lower=lower)

for axis in (0, -3, -1):
    cases.operator("linalg_gemm2", normal(2, 4, 3), normal(3, 4, 2), axis=axis)
cases.operator(
    "linalg_gemm2", normal(3, 2, 1, 2), normal(2, 2, 1, 3), axis=0, transpose_a=True, transpose_b=True
)
cases.operator("linalg_gemm", normal(2, 4, 3), normal(3, 4, 2), normal(2, 4, 2), axis=0)
cases.operator("linalg_gemm", normal(2, 3), normal(3, 2), normal(2, 2), beta=0)
cases.operator("linalg_slogdet", given([[[1, 2], [2, 4]], [[1, 2], [3, 4]]]))
cases.operator("linalg_extracttrian", normal(4, 4), offset=1)
cases.operator("linalg_det", given([[1, 2], [2, 4]]), grad=False)
cases.operator("linalg.syevd", given([[2, 1], [1, 2]]))
cases.operator("linalg.syevd", given([[2, 7], [1, 3]]))

cases.operator("linalg_gemm", normal(2, 3), normal(3, 4), normal(1, 4))
cases.operator("linalg_gemm2", normal(1, 2, 3), normal(2, 3, 4))
cases.operator("linalg_gemm2", normal(2, 3), normal(2, 3))
cases.operator("linalg_gemm2", normal(3), normal(3))
cases.operator("linalg_gemm2", normal(2, 2), normal(2, 2).astype("float64"))
cases.operator("linalg_trsm", regular(2, 2), normal(3, 2))
cases.operator("linalg_trmm", normal(2, 3), normal(3, 2))
cases.operator("linalg_potrf", given([[1, 2], [2, 1]]))
cases.operator("linalg_potrf", definite(2, 2), upper=True)
cases.operator("linalg_potri", given([[0, 0], [1, 3]]))
cases.operator("linalg_inverse", given([[1, 2], [2, 4]]))
cases.operator("linalg_gelqf", normal(3, 2))
cases.operator("linalg_extractdiag", normal(2, 2), offset=2)
cases.operator("linalg_maketrian", normal(4))
for name in ("potrf", "inverse", "det", "sumlogdiag", "extractdiag", "extracttrian", "syevd"):
    cases.operator(f"linalg.{name}", uniform(1, 2, 2, 3))
    cases.operator(f"linalg.{name}", definite(2, 2).astype("int32"))
