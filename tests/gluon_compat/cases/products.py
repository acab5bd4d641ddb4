import itertools

from differential import Cases, normal

cases = Cases()
FLAGS = list(itertools.product((False, True), repeat=2))

SHAPES = [(3,), (3, 3), (3, 2, 3)]
for left, right, (a, b) in itertools.product(SHAPES, SHAPES, FLAGS):
    cases.operator("dot", normal(*left), normal(*right), transpose_a=a, transpose_b=b)
cases.operator("dot", normal(2, 3, 4), normal(1, 2, 2), transpose_a=True, transpose_b=True)
cases.operator("dot", normal(2, 3), normal(2, 3))
cases.operator("dot", normal(2), normal(3))
cases.operator("dot", normal(2, 3), normal(3, 2).astype("float64"))
for dtype in ("float64", "int32"):
    cases.operator("dot", normal(2, 3).astype(dtype), normal(3, 4).astype(dtype))
    cases.operator("batch_dot", normal(1, 2, 3).astype(dtype), normal(1, 3, 4).astype(dtype))
for stype in ("default", "csr", "row_sparse"):
    cases.operator("batch_dot", normal(1, 2, 3), normal(1, 3, 2), forward_stype=stype, grad=False)

for batch, (a, b) in itertools.product([(2,), (2, 1, 2)], FLAGS):
    left, right = (3, 2) if a else (2, 3), (1, 3) if b else (3, 1)
    cases.operator("batch_dot", normal(*batch, *left), normal(*batch, *right), transpose_a=a, transpose_b=b)
for left, right in [((1, 2, 3), (2, 3, 2)), ((2, 3), (3, 2)), ((2, 2, 3), (2, 2, 3)), ((2, 2, 3), (3, 2))]:
    cases.operator("batch_dot", normal(*left), normal(*right))

for rows in ([2], [2, 3], [2, 1, 3]):
    cases.operator("khatri_rao", *[normal(count, 2) for count in rows], grad=False)
cases.operator("khatri_rao", normal(2, 2), normal(2, 3), grad=False)


@cases.each(forward_stype=["default", "csr", "row_sparse"])
def dot__storage(mx, random, forward_stype):
    return mx.nd.dot(mx.nd.array(random.randn(2, 3)), mx.nd.ones((3, 2)), forward_stype=forward_stype)
