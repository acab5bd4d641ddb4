from numpy_calls import NumpyCases

cases = NumpyCases()

cases.calls(
    "np.{f}(t, axis={axis}, keepdims={keep})",
    f="sum prod mean max min std var",
    axis=[None, 1, -1, (2, 0), (0, 1, 2)],
    keep=[False, True],
    looseness=3,
)
cases.calls(
    "t.{f}() ;; t.{f}(1) ;; np.{f}(d, 0) ;; np.{f}(h, 1)", f="sum prod mean max min cumsum", looseness=3
)
cases.calls("np.{f}(s) ;; np.{f}(t, ())", f="sum prod product mean max min amax amin")
cases.calls("np.{f}(t, 3) ;; np.{f}(t, (0, 0)) ;; np.{f}(empty, 1)", f="sum prod mean max std", grad=False)
cases.calls("np.{f}({x}, 1)", f="sum prod max min cumsum mean var", x="i long byte", grad=False)
cases.calls(
    """np.sum(empty) ;; np.sum(empty, 0) ;; np.sum(m) ;; np.mean(m) ;; np.max(empty) ;; np.sum(a, initial=1)
    np.{f}(a, dtype='float64') ;; np.{f}(h, dtype='float32') ;; np.{f}(j, dtype='float32') ;; np.cumsum(s)
    np.cumsum(empty, 0) ;; np.var(s)""",
    f="sum prod mean cumsum std var",
    grad=False,
)
cases.calls("t.std(1, ddof=1) ;; t.var((0, 1), ddof=2) ;; np.trace(t) ;; np.trace(t, -1, 2, 1)", looseness=3)
cases.calls(
    "np.{f}({x}, {axis}) ;; np.{f}({x}, keepdims=True) ;; np.{f}(s)",
    f="all any sometrue",
    x="m i a empty",
    axis=[None, 0, -1, (0, 1)],
    grad=False,
)
cases.calls("m.all(0) ;; m.any() ;; np.sum(a, out=s); s ;; np.max(a, 0, out=v); v", grad=False, graph=False)
cases.calls(
    "np.{f}({x}, {axis}) ;; a.{f}() ;; np.{f}(s)",
    f="argmax argmin",
    x="t i h empty",
    axis=[None, 0, -1, 3],
    grad=False,
)
cases.calls("np.{f}({x}, {axis}) ;; a.{f}()", f="sort argsort", x="t d long", axis=[None, 0, -1], grad=False)
cases.calls(
    """np.average(a) ;; np.average(a, 1) ;; np.average(a, weights=q) ;; np.average(t, 1, v * v)
    np.average(a, (0, 1), q)"""
)
cases.calls(
    """np.average(a, 0, q, True) ;; np.average(a, 1, w) ;; np.average(a, 0, returned=True)
    np.percentile(t, 30, {axis}, interpolation='{how}') ;; np.quantile(t, 0.7, {axis}, keepdims=True)
    np.quantile(t, p[0], {axis}) ;; np.percentile(i, 50) ;; np.percentile(d, 100) ;; np.unique(i)
    np.unique(i, True, True, True) ;; np.unique(j % 2, True, True, True, 1) ;; np.unique(s)
    np.unique(empty) ;; np.bincount(at) ;; np.bincount(at, w, 5) ;; np.bincount(v)
    np.bincount(at, minlength=-1) ;; np.histogram(a, 3, (-1, 1)) ;; np.histogram(a, np.arange(-2, 3))
    np.histogram(a, 3)""",
    axis=[None, 1, (0, 2)],
    how="linear lower higher midpoint nearest",
    grad=False,
)

cases.calls(
    """np.{f}(a, c) ;; np.{f}(v, v) ;; np.{f}(a, v) ;; np.{f}(v, c) ;; np.{f}(t, w) ;; np.{f}(a, t)
    np.{f}(sqs, t) ;; np.{f}(d, d.T) ;; a.dot(v) ;; np.dot(s, a) ;; np.dot(s, s) ;; np.inner(a, b)
    np.inner(v, v) ;; np.outer(a, w) ;; np.vdot(a, b) ;; np.tensordot(t, c) ;; np.tensordot(a, t, 0)
    np.tensordot(a, t, ([1, 0], [1, 0])) ;; np.tensordot(a, c, (1, 0)) ;; np.einsum('ij,jk', a, c)
    np.einsum('ii', sq) ;; np.einsum('ii->i', sq) ;; np.einsum('...j,j', a, v)
    np.einsum('ij,ijk,k->i', a, t, w, optimize=True) ;; np.einsum(',ij', s, a)""",
    f="dot matmul",
    looseness=3,
)
cases.calls(
    """np.{f}(a, b) ;; np.{f}(a, d.T) ;; np.{f}(i, j.T) ;; np.{f}(empty, c) ;; np.{f}(empty.T, empty)
    np.matmul(s, a) ;; np.einsum('ij,kj', i, j) ;; np.einsum('ij,jk', a, b)
    np.tensordot(a, c, ([0, 1], [0]))""",
    f="dot matmul",
    grad=False,
)
cases.calls("a @ c ;; a @= sq; a", grad=False, graph=False)

cases.calls(
    """np.linalg.norm(t) ;; np.linalg.norm(a, 'fro') ;; np.linalg.norm(v, {order})
    np.linalg.norm(t, {order}, 1, True) ;; np.linalg.norm(t, None, (1, 2)) ;; np.linalg.inv({x})
    np.linalg.det({x}) ;; np.linalg.slogdet({x})[1] ;; np.linalg.solve(sq, v) ;; np.linalg.solve(sqs, t)
    np.linalg.cholesky(spd) ;; np.linalg.svd(a)[1] ;; np.linalg.tensorinv(sq, 1)
    np.linalg.tensorsolve(sq, v)""",
    order=[1, 2],
    x="sq sqs",
    looseness=10,
)
cases.calls(
    """np.linalg.norm(a, {order}) ;; np.linalg.norm(t, {order}, (2, 0)) ;; np.linalg.norm(w, {order})
    np.linalg.norm(w, 0) ;; np.linalg.norm(w, 3) ;; np.linalg.norm(a, 'nuc') ;; np.linalg.norm(s)
    np.linalg.svd(a) ;; np.linalg.svd(a.T) ;; np.linalg.slogdet(sqs) ;; np.linalg.inv(a)
    np.linalg.pinv(t) ;; np.linalg.pinv(a, s / 99) ;; np.linalg.eigvalsh(spd)
    np.abs(np.linalg.eigh(spd, 'U')[1]) ;; np.sort(np.linalg.eigvals(spd))
    np.sort(np.linalg.eig(spd)[0]) ;; np.linalg.cholesky(-spd) ;; np.linalg.tensorsolve(sq, v, (0,))""",
    order="1 -1 2 -2 inf -inf",
    grad=False,
    looseness=10,
)
cases.calls(
    """np.linalg.cond(sq).item() ;; np.linalg.lstsq(c.T, w, None)[0] ;; np.linalg.matrix_power(sq, 2)
    int(np.linalg.matrix_rank(a)) ;; np.linalg.multi_dot([a, c, w]) ;; np.linalg.qr(sq)""",
    grad=False,
    graph=False,
    looseness=10,
)

cases.without(
    "refused",
    """np.sum(empty, 1) ;; np.prod(empty, 1) ;; np.mean(empty, 1) ;; np.std(empty, 1) ;; a.sort()
    np.linalg.solve(sq, v) ;; np.linalg.norm(t, 2, (2, 0)) ;; np.linalg.norm(t, -2, (2, 0))
    np.linalg.norm(w, ***inf)""",
)
cases.without("it rounds the mean", "np.var(byte, 1) ;; np.std(***dtype*** ;; np.var(***dtype***")
cases.without("it overwrites its input", "a @= sq; a")
