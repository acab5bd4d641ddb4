from numpy_calls import NumpyCases

cases = NumpyCases()

cases.calls("t[{key}]", key="0 1,2 1,2,3 1: :,1 1,::2 :,:,::-1 :1,1:,-2 () :,-1")
KEYS = """-1 None ...,0 :,None,1 [1,0] at%2 rows :,at [0,1],:,[1,2] 0,[[0],[2]],[1,3] m m,1 :,v>0 t>0
    at[1] ::-1,at"""
cases.calls("t[{key}]", key=KEYS, graph=False)
plain = {"grad": False, "graph": False}
cases.calls("t[{key}]", key="2 0,0,0,0 at 1.5 [] 2: True False s>0", **plain)
cases.calls("t[{key}] = {value}; t", key=f"{KEYS} 0 1,2,3 :,1 : ()", value="7 s", **plain)
cases.calls(
    """t[0] = w; t ;; t[:, 1] = onp.arange(4); t ;; t[0] = [1, 2, 3, 4]; t ;; i[0] = v * 3; i
    a[m] = v; a ;; t[m] = c; t ;; s[()] = 2; s ;; s[0] ;; empty[:] = 1; empty ;; empty[:, 1] ;; empty[0]
    m[0] = 0; m ;; y = {view}; y += 1; a ;; y = a; y {o}= {other}; a ;; y = j; y {o}= 2; j ;; i += a; i
    y = m; y &= n; m ;; y = i; y |= j; y ^= 1; i ;; list(a) ;; list(s) ;; len(s) ;; len(empty) ;; hash(a)
    bool({x}) ;; float({x}) ;; int({x}) ;; {x}.item() ;; a.item(4) ;; a.item(1, 0) ;; {x}.tolist()
    {x}.size, {x}.ndim, {x}.shape ;; str({x}.dtype), {x}.dtype.itemsize ;; str(a.ctx), str(a.context)
    a.as_in_ctx(npx.cpu(1)) ;; a.copyto(d) ;; a.copyto(npx.cpu(1)) ;; a.astype('float32', copy=False) is a
    a.astype(int, order='F') ;; a.copy('F') ;; a.broadcast_to((2, 2, 3)) ;; v.broadcast_like(a)
    a.{absent} ;; a.as_nd_ndarray() ;; a.as_nd_ndarray() + a ;; a.as_nd_ndarray().as_np_ndarray()
    import pickle; pickle.loads(pickle.dumps({x})) ;; import copy; copy.deepcopy({x})
    a.attach_grad(); a.grad, a.detach()""",
    view="a[0] a[0,1] a[:,1] a[:] a.T a.reshape(6) a.reshape_view(6) a.flatten() a.copy() a.detach() a[[0]]",
    o="+ - * / %",
    other="2 v d",
    x="s v v[:1] empty i[0,0] m[0,0]",
    absent="asscalar() expand_dims(0) softmax() tostype('csr')",
    **plain,
)
cases.calls(
    """repr({x}) ;; str({x}) ;; format({x}) ;; format(s, '.2f') ;; format(v, '.2f')
    repr(np.arange(2000)) ;; repr(np.arange(17, dtype='int32') * 10) ;; repr(np.ones(2) * 1e7)
    repr(np.zeros(0))""",
    x="s a d h i long byte m m[0,0] empty empty.astype(int) odd",
    **plain,
)
cases.calls(
    """onp.{f}(p) ;; onp.add(a, 1) ;; onp.float32(2) * a ;; onp.logaddexp(a, b) ;; onp.sum(a, axis=1)
    onp.ones(3) + a ;; onp.concatenate([a, b]) ;; onp.concatenate([a, onp.ones((1, 3))])
    onp.median(a, 0) ;; onp.add.reduce(a) ;; onp.linalg.norm(a) ;; onp.add(a, b, out=p); p
    onp.dot(a, c) ;; onp.reshape(a, 6) ;; onp.shape(a)""",
    f="sin absolute mean argmax transpose zeros_like cumsum",
    **plain,
)

cases.calls(
    """npx.{f}({x}) ;; npx.activation(a, 'softrelu') ;; npx.leaky_relu(a, slope=0.1)
    npx.batch_flatten(t) ;; npx.softmax(t, axis=1) ;; npx.log_softmax(a) ;; npx.smooth_l1(a, 1)
    npx.batch_dot(sqs, t) ;; npx.dropout(a, 0.5) ;; npx.cast(a, 'float64') ;; npx.pick(a, rows)
    npx.pick(v, s * 0, axis=0) ;; npx.reshape_like(a, a.T) ;; npx.fully_connected(a, c.T, w, num_hidden=4)
    npx.embedding(at, c, 3, 4) ;; npx.layer_norm(a, v, v * 2)
    npx.convolution(image, t.reshape(3, 2, 2, 2), v, kernel=(2, 2), num_filter=3)
    npx.slice(t, (0, 1), (1, 3))
    npx.deconvolution(image, t.reshape(2, 3, 2, 2), kernel=(2, 2), num_filter=3)
    npx.pooling(image, (2, 2), 'avg') ;; npx.sequence_mask(t, rows + 1, True, -9, 1)
    npx.gather_nd(t, np.stack([rows, rows])) ;; npx.reshape(t, {codes}) ;; npx.reshape(one, (-3, -2, -3))
    npx.reshape(t, (-1, -2), True) ;; npx.roi_pooling(image, np.arange(5).reshape(1, 5), (2, 2), 1)""",
    f="relu sigmoid erf gamma gammaln",
    x="q s",
    codes=[(-2, -1), (-5, -4), (-2, -2, -6, 2, -1)],
    looseness=5,
)
cases.calls(
    """npx.erfinv(p) ;; npx.one_hot(at, 3) ;; npx.one_hot(s, 3) ;; npx.topk(t, k=2)
    npx.topk(a, ret_typ='both')
    y = np.arange(5).reshape(1, 1, 5) / 5; npx.multibox_target(y[:, :, 1:], y, np.ones((1, 2, 1)))
    npx.multibox_detection(np.ones((1, 2, 1)), w.reshape(1, 4) / 9, np.arange(4).reshape(1, 1, 4) / 4)
    npx.arange_like(t, axis=1) ;; npx.shape_array(t) ;; npx.nonzero(m)
    npx.multibox_prior(image, (0.5,), (1, 2)) ;; npx.batch_norm(t, v, v * 2, v * 3, v * v)
    npx.constraint_check(a < 9, 'no') ;; npx.constraint_check(m, 'no')
    npx.softmax(a, j[:, 0] % 3 + 1, use_length=True) ;; npx.{f}(empty) ;; npx.reshape(t, (-3, -4))
    npx.rnn(t, np.arange(16) / 9, np.zeros((1, 3, 2)), state_size=2, num_layers=1, mode='rnn_tanh')
    npx.image.to_tensor((t[:, :, :3] * 0 + 9).astype('uint8')) ;; npx.image.flip_left_right(t[:, :2, :3])""",
    f="relu softmax batch_flatten",
    grad=False,
    looseness=5,
)

# Only shapes, dtypes and refusals: the streams differ. test_numpy.py looks at the distributions.
cases.calls(
    """np.random.{f}(size={size}) * 0 ;; np.random.{f}({x}) * 0 ;; np.random.{g}({x}, size=(2, 2, 3)) < -1
    np.random.{g}(2) < -1 ;; np.random.normal(0, -1) ;; np.random.uniform(v, w)
    np.random.uniform(2, 2, 3, 'float64') ;; np.random.normal(v, 0, dtype='float16')
    np.random.rand(2, 1) * 0 ;; np.random.randn() * 0 ;; np.random.randint(1, size={size})
    np.random.randint(3, 4, 2, 'int32') ;; np.random.beta(q, 2) * 0 ;; np.random.choice(1, {size})
    np.random.choice(v, 2, p=np.eye(3)[1]) ;; np.sort(np.random.choice(4, 4, False))
    np.random.multinomial(5, [0, 1, 0], {size}) ;; np.random.multinomial(5, np.eye(3)[0])
    np.random.weibull(-1) ;; np.random.multivariate_normal(v, spd, {size}) * 0
    np.random.shuffle(w); np.sort(w) ;; npx.random.bernoulli(m * 1.0)
    npx.random.bernoulli(logit=99, size=2, dtype='int32') ;; npx.random.bernoulli()
    npx.random.bernoulli(2.0) ;; npx.random.normal_n(v, 0, (2,)) ;; npx.random.uniform_n(v, v, 2)""",
    f="uniform normal lognormal gumbel logistic exponential rayleigh",
    g="gamma chisquare weibull pareto power",
    x="q",
    size=[None, 2, (2, 0)],
    **plain,
)

cases.without("refused", "npx.pick(v, *** ;; npx.deconvolution(*** ;; npx.batch_flatten(empty)")
cases.calls("a.as_nd_ndarray().{f}() ;; s.as_nd_ndarray().{f}()", f="sum max mean", **plain)
