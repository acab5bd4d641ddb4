from numpy_calls import NumpyCases

cases = NumpyCases()

SMOOTH = """abs absolute arccos arcsin arcsinh arctan arctanh cbrt cos cosh deg2rad degrees exp expm1 fabs log
    log10 log1p log2 negative rad2deg radians reciprocal sin sinh sqrt square tan tanh"""
cases.calls(
    "np.{f}(p) ;; np.{f}(s / 3) ;; np.{f}(h / 3) ;; np.{f}(d / 3) ;; np.arccosh(q)", f=SMOOTH, looseness=3
)
cases.calls("np.{f}(empty) ;; np.{f}(odd)", f=SMOOTH + " arccosh", grad=False)
cases.calls("np.{f}(0.5) ;; np.{f}([0.5]) ;; np.{f}(p, out=b) is b, b", f=SMOOTH, grad=False, graph=False)
cases.calls("np.{f}({x})", f="abs negative square sign ceil floor", x="i long byte", grad=False)
cases.calls(
    "np.{f}({x})", f="ceil fix floor rint sign trunc around round round_", x="a*3 s h d empty", grad=False
)
cases.calls(
    "np.{f}({x})", f="isfinite isinf isnan isneginf isposinf logical_not", x="odd s i m empty", grad=False
)
cases.calls(
    """np.around(a * 100, {n}) ;; a.round(1) ;; np.around(odd) ;; np.invert({x}) ;; np.bitwise_not({x})
    np.nan_to_num(odd) ;; np.nan_to_num(odd, nan=1, posinf=2, neginf=-3) ;; np.nan_to_num(i) ;; np.invert(a)
    np.clip(i, 0, 2) ;; np.clip(a, None, None) ;; np.clip(empty, 0, 1)""",
    n=[-1, 1],
    x="i m byte",
    grad=False,
)
cases.calls(
    """np.sin(a, dtype='float64') ;; np.sin(a, colour=1) ;; np.sin(a, where=False)
    np.add(a, b, casting='x') ;; np.sin(a.as_nd_ndarray()) ;; np.sum(a.as_nd_ndarray())
    npx.relu(a.as_nd_ndarray()) ;; np.sum([1]) ;; np.nan_to_num(odd, copy=False); odd ;; np.around(2.5)
    np.clip(3, 0, 1) ;; np.add(1, 2) ;; np.add(a, b, out=p); p ;; np.add(a, b, out=i) ;; np.where(m)
    np.nonzero({x}) ;; i.nonzero() ;; np.where(True, a, b) ;; ~m ;; m & n ;; m | n ;; m ^ n ;; i & 3
    abs(i) ;; round(s) ;; -i""",
    x="i s empty m",
    grad=False,
    graph=False,
)

REAL = """add subtract multiply divide true_divide mod remainder power maximum minimum hypot arctan2
    copysign ldexp"""
cases.calls(
    "np.{f}(q, p) ;; np.{f}(q, s) ;; np.{f}(q, 1.5) ;; np.{f}(2, q) ;; np.{f}(d, d[::-1] / 3)", f=REAL
)
cases.calls("np.{f}(empty, v) ;; np.{f}(h, h * 2) ;; np.{f}(a, w) ;; np.{f}(s, s * 2)", f=REAL, grad=False)
ARITHMETIC = "+ - * / % **"
cases.calls("j {o} j ;; j {o} 2 ;; long {o} long ;; byte {o} byte", o=ARITHMETIC, grad=False)
cases.calls("q {o} d ;; h {o} q ;; q {o} j ;; j {o} d ;; q {o} m", o="+ - * /", grad=False)
cases.calls(
    "j {o} 1.5 ;; 7 {o} j ;; m {o} 2 ;; q {o} 'x' ;; q {o} onp.ones(3)", o=ARITHMETIC, grad=False, graph=False
)
cases.calls("q {o} p ;; 2 {o} q ;; q {o} onp.float32(2) ;; -a ;; a % -0.7 ;; m * n * 1", o=ARITHMETIC)
cases.calls(
    """a {o} b ;; i {o} j ;; a {o} 0 ;; 0.5 {o} a ;; s {o} a ;; odd {o} odd ;; empty {o} v ;; m {o} n
    i {o} 1 ;; a {o} i""",
    o="== != < <= > >=",
    grad=False,
)
cases.calls(
    "np.{f}(a, b) ;; np.{f}(0, a)", f="equal not_equal less less_equal greater greater_equal", grad=False
)
cases.calls(
    "np.{f}(i, j) ;; np.{f}(i, 6) ;; np.{f}(6, long) ;; np.{f}(byte, byte)",
    f="lcm bitwise_and bitwise_or bitwise_xor maximum minimum",
    grad=False,
)
cases.calls(
    """np.where(m, a, b) ;; np.where(m, v, s) ;; np.where(m, 1, a) ;; np.where(m, a, 2.5) ;; np.where(i, a, v)
    np.clip(a, -0.5, 0.5) ;; np.clip(a, None, 0) ;; a.clip(0) ;; np.clip(s, 0, 1) ;; np.copy(a)
    np.nan_to_num(a) ;; np.polyval(w, a) ;; np.polyval(v, s) ;; a.astype('float64') ;; s.astype('float16')"""
)
cases.calls(
    "np.where(m, 1, 2) ;; np.where(m, i, j) ;; np.where(m, a, i) ;; {x}.astype({y})",
    x="q i m",
    y="int float bool 'uint8'",
    grad=False,
)

cases.without("refused", "np.deg2rad(*** ;; np.rad2deg(*** ;; np.***round***(h) ;; q / d ;; h / q")
cases.without("refused", "np.copysign(q, 1.5) ;; np.copysign(2, q)")
cases.without("a float32 constant", "np.ldexp(d, *** ;; np.degrees(d / 3) ;; np.radians(d / 3)")
cases.without("a wrong gradient", "np.arctan2(2, q) ;; np.where(m, 1, a) ;; np.where(m, a, 2.5)")
