from numpy_calls import NumpyCases

cases = NumpyCases()

cases.calls(
    """np.reshape(t, {shape}) ;; t.reshape(4, -1) ;; s.reshape(1, 1) ;; s.reshape(1).reshape(())
    np.ravel({x}) ;; {x}.flatten() ;; {x}.T ;; np.transpose(t, (1, -1, 0)) ;; t.transpose(2, 0, 1)
    np.swapaxes(t, 0, -1) ;; t.swapaxes(1, 2) ;; np.moveaxis(t, 0, -1) ;; np.moveaxis(t, [0, 1], [2, 0])
    np.expand_dims({x}, {axis}) ;; np.squeeze(one) ;; one.squeeze(0) ;; np.squeeze(one, (0, 2))
    np.squeeze(s) ;; np.flip({x}) ;; np.flip(t, (0, 2)) ;; np.flipud(a) ;; np.fliplr(a) ;; np.rot90(t)
    np.rot90(t, -3, (2, 1)) ;; np.roll(a, 2) ;; np.roll(t, (1, -1), (0, 2)) ;; np.tile({x}, 2)
    np.tile(v, (2, 1, 2)) ;; np.repeat({x}, 2) ;; t.repeat(2, {axis}) ;; np.broadcast_to(v, (2, 3))
    np.broadcast_to(s, (2,)) ;; np.diag(v, {k}) ;; np.diag(c, {k}) ;; np.diagflat(a, {k})
    np.diagonal(t, {k}, 2, 1) ;; np.tril(t, {k}) ;; np.tril(v) ;; np.diff(t, 2) ;; np.diff(a, axis=0)
    np.ediff1d(a) ;; np.ediff1d(a, v, 2) ;; np.take(t, at) ;; np.take(t, at, 1) ;; a.take(i, 1, 'wrap')
    a.take(i, 0, 'clip') ;; np.full((2, 3), v)""",
    shape=[24, (2, -1), (4, 3, 2)],
    x="s v t",
    axis=[0, -1],
    k=[-1, 0, 1],
)
cases.calls(
    """np.reshape(t, (5, -1)) ;; np.reshape(empty, (3, 0, 2)) ;; t.reshape(24, order='F')
    np.transpose(t, (0, 0, 1)) ;; np.transpose(t, (0, 1)) ;; np.squeeze(a, 0) ;; np.expand_dims(a, 3)
    np.broadcast_to(a, (3, 3)) ;; np.tile(v, 0) ;; np.repeat(a, 0, 1) ;; np.{f}({x}) ;; np.tile({x}, 2)
    np.expand_dims({x}, 0) ;; np.swapaxes({x}, 0, 1) ;; np.resize(a, (2, 4)) ;; np.resize(v, 2)
    np.take(a, at + 5) ;; np.take(a, at, mode='x') ;; np.diff(i) ;; np.atleast_{n}d({x})
    np.atleast_{n}d(s, v) ;; np.repeat({x}, 2, 1)""",
    f="flip transpose ravel squeeze copy tril",
    x="i empty",
    n=[1, 2, 3],
    grad=False,
)
cases.calls(
    """np.{f}([a, b]) ;; np.{f}((v, v * 2, v)) ;; np.{f}([t]) ;; np.concatenate([a, b], {axis})
    np.stack([a, b], -1) ;; np.concatenate([empty, a]) ;; np.stack([s, s]) ;; np.vstack([v, a])
    np.append(a, v) ;; np.append(a, b, 1) ;; np.split(t, 2) ;; np.split(t, [1, 3], 2) ;; np.split(t, 1)
    np.array_split(t, 3, 2) ;; np.hsplit(t, 3) ;; np.hsplit(w, [1]) ;; np.vsplit(t, 2)
    np.dsplit(t, [2]) ;; np.pad(a, ((1, 2), (0, 1)))""",
    f="concatenate stack vstack row_stack hstack dstack column_stack",
    axis=[None, 1, -1],
)
cases.calls(
    """np.{f}([i, j]) ;; np.{f}([a, i]) ;; np.{f}([a, c]) ;; np.{f}([empty, empty])
    np.concatenate([m, n]) ;; np.split(t, 3) ;; np.split(t, [3, 9], 2) ;; np.split(empty, 3, 1)
    np.array_split(v, 5) ;; np.vsplit(v, 1) ;; np.delete(t, {at}, 1) ;; np.delete(a, {at})
    np.delete(a, 9, 0) ;; np.insert(t, {at}, 9, 2) ;; np.insert(a, 1, v, 0) ;; np.insert(w, at, w)
    np.insert(i, 0, s) ;; np.insert(a, 9, 1, 0) ;; np.pad(t, ((0, 1), (2, 1), (1, 3)), '{mode}')
    np.pad(a, ((1, 1), (1, 1)), 'mean') ;; np.zeros_like({x}) ;; np.ones_like({x}, 'int64')
    np.full_like({x}, 3) ;; np.empty_like({x}) * 0 < 9""",
    f="concatenate stack vstack hstack",
    at="1 -1 slice(0,3,2) at",
    mode="constant edge reflect symmetric maximum minimum",
    x="s i empty",
    grad=False,
)
cases.calls(
    """np.split(empty, {cuts}) ;; np.vsplit(empty, {cuts}) ;; np.hsplit(empty.T, {cuts})
    np.resize({x}, (2, 2)) ;; np.resize({x}, ()) ;; npx.slice(empty, (), ()) ;; npx.slice(v, (), ())""",
    cuts=[[1, 5], [2, 1], [-1]],
    x="s empty",
    grad=False,
)
cases.calls(
    """np.{f}({shape}) ;; np.{f}(2, {dtype}) ;; np.empty({shape}).shape ;; np.full({shape}, 2.5)
    np.full(2, True) ;; np.full(2, 7, {dtype}) ;; np.zeros(2, order='F') ;; np.arange({limits})
    np.arange(4, dtype='int32') ;; np.linspace(1, 2, {n}) ;; np.linspace(0, 9, 4, False, True)
    np.linspace(0, 9, 5, dtype='int32') ;; np.logspace(0, 2, {n}) ;; np.logspace(0, 2, 3, False, 2)
    np.eye({n}) ;; np.eye(2, 4, 1, 'int32') ;; np.eye(3, k=-5) ;; np.identity({n}) ;; np.identity(-1)
    np.indices((2, 3)) ;; np.indices(2) ;; np.{window}({n}) ;; np.array({source})
    np.array({source}, {dtype}) ;; np.array([[1], [2, 3]]) ;; np.array(a.as_nd_ndarray())
    np.meshgrid(v, w) ;; np.meshgrid(v, w, rows, indexing='ij', sparse=True)
    np.broadcast_arrays(a, v, s) ;; np.shape(a) ;; np.diag_indices_from(sq) ;; np.diag_indices_from(a)
    np.unravel_index(at, (2, 2)) ;; np.shares_memory(a, a[1]) ;; np.may_share_memory(a[0], a[1])
    np.broadcast_to(2, (2,)) ;; np.genfromtxt(['1 2']) ;; np.pad(a, ((1, 1), (0, 2)), constant_values=3)""",
    f="zeros ones",
    shape=[(), 2, (0, 3), [1, 2]],
    dtype="None int float bool 'float16' np.uint8",
    limits="0 5 2,5 1,0,-0.25 3,1 1,2,0 s",
    n=[0, 1, 5],
    window="hanning hamming blackman",
    source="3 [] [[1,2]] [True] onp.arange(2) onp.ones(()) i [v,v] range(3)",
    grad=False,
    graph=False,
)
cases.calls(
    """np.{f}(a) ;; np.{g}(v, v) ;; np.apply_along_axis(onp.sort, 1, a)
    np.apply_over_axes(onp.sum, t, [0, 2]) ;; np.argpartition(w, 0)[0] ;; np.partition(w, 1)[1]
    np.choose(at % 2, [w, -w]) ;; np.compress([0, 1], a, 0) ;; np.digitize(v, np.arange(3))
    np.extract(m, a) ;; np.histogram2d(*d, 2) ;; np.histogramdd(c, 1)[0] ;; np.histogram_bin_edges(d, 2)
    np.interp(v, np.arange(4), w) ;; np.ix_(at, at) ;; np.lexsort((w, at)) ;; np.min_scalar_type(3).name
    np.nanpercentile(d, 30, 0) ;; np.nanquantile(d, 0.3, 0) ;; np.packbits(m) ;; np.unpackbits(byte)
    np.piecewise(v, [v < 0], [1, 2]) ;; np.polyfit(d[0], d[1], 1) ;; np.polyint(d[0])
    np.promote_types('int8', 'float32').name ;; np.result_type('int8', 'uint8').name ;; np.rollaxis(t, 2)
    np.roots(at[:3] * at[::-1][:3] - 1) ;; np.select([m], [a]) ;; np.take_along_axis(a, j % 3, 1)
    np.trim_zeros(at) ;; np.tril_indices_from(sq) ;; np.triu_indices_from(sq) ;; np.vander(d[0])
    np.poly(d[0]) ;; np.i0(d) ;; np.{h}(a, 1) ;; np.{whole}(a) ;; np.trapz(d)""",
    f="""argwhere corrcoef cov flatnonzero frexp modf msort nancumprod nancumsum positive real signbit
    spacing unwrap""",
    g="""allclose array_equal array_equiv correlate divmod heaviside in1d intersect1d isclose isin polyadd
    polydiv polymul polysub setdiff1d setxor1d union1d""",
    h="alltrue nanargmax nanargmin nanmax nanmedian nanmin nanprod ptp float_power",
    whole="ndim size",
    grad=False,
    graph=False,
    looseness=1e4,  # numpy's own versions differ in the precision of float32 that they widen
)
cases.calls("np.count_nonzero(m, 0) ;; np.searchsorted(np.arange(3), v)", grad=False, graph=False)

cases.without("refused", "np.insert(t, *** ;; np.meshgrid(***sparse=True)")
cases.without("a wrong gradient", "np.rot90(***")
cases.without("a wrong result", "np.linspace(0, 9, 4, False, True) ;; np.pad(***constant_values=3)")
