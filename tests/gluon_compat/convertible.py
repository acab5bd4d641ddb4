"""A graph and inputs for every operator, taken from the differential cases."""

import functools

import torch
from numpy_calls import NumpyCases, evaluate, make_inputs

import mxops.gluon_compat as mx
from mxops.gluon_compat._graph.nodes import in_order

from differential import FAMILIES, Random, find, load_cases, load_recording, raises


def _from_call(title, call):
    """The symbol's outputs, and its arrays by name."""
    arrays = {
        f"in{at}": item.make(mx, random)
        for random in [Random(title)]
        for at, item in enumerate(call["inputs"])
    }
    return find(mx, call["name"], "sym")(*map(mx.sym.var, arrays), **call["attributes"]), arrays


def from_text(text):
    with mx.np_shape():
        arrays = make_inputs(mx, Random(text), text)
        result = evaluate(
            text, mx.sym.np, mx.sym.npx, {name: mx.sym.var(name).as_np_ndarray() for name in arrays}
        )
    parts = result if isinstance(result, list | tuple) else [result]
    return mx.sym.Group(parts), {name: array.as_nd_ndarray() for name, array in arrays.items()}


# Operators that no recorded call reaches, on the inputs of numpy_calls.py.
OTHERS = """
    sym.BatchNorm_v1(image, rows, rows, rows, rows) ;; contrib.allclose(a, b) ;; internal._copyto(a)
    contrib.foreach(lambda x, total: (x * total, total + x), a, v)[0]
    internal._zeros_without_dtype(shape=2)
    contrib.while_loop(lambda x: x.sum() < 9, lambda x: ([x * 2], [x + 1]), [v], 5)[0] ;; contrib.getnnz(a)
    contrib.cond(v.sum() > 0, lambda: a + 1, lambda: a * b) ;; contrib.SparseEmbedding(rows, c, 3, 4)
    internal._scatter_set_nd(v, rows, rows.reshape((1, 2)), shape=3) ;; sym.IdentityAttachKLSparseReg(p, v)
    contrib.dequantize(byte, s.reshape(1) * 0, s.reshape(1)) ;; internal._square_sum(a, axis=1)
    sym.sparse.retain(c, rows) ;; contrib.edge_id(c, rows, rows) ;; contrib.fft(c) ;; contrib.ifft(c)
    contrib.count_sketch(a, v.reshape((1, 3)) * 0, v.reshape((1, 3)), out_dim=2)
    sym.random.randint(0, 99, 9) ;; sym.random.{f}(shape=9) ;; internal._random_{f}_like(t)
    sym.sample_{g}(q, p, shape=9) ;; sym.sample_exponential(q) ;; sym.sample_poisson(q, shape=9)
    np.eye(2, k=1) ;; np.identity(2) ;; np.indices((2, 3)) ;; np.logspace(0, 1, 3) ;; np.hanning(4)
    np.hamming(4) ;; np.blackman(4) ;; np.diag_indices_from(sq) ;; np.rot90(t) ;; np.insert(w, slice(0, 2), s)
    np.arctan2(2, q) ;; np.copysign(q, -1) ;; np.copysign(2, a) ;; np.where(m, 1, a) ;; np.where(m, a, 1)
    np.random.{h}(q) ;; npx.random.uniform_n(q) ;; npx.random.normal_n(q) ;; npx.random.bernoulli(p)
    np.random.choice(99, 9) ;; np.random.multinomial(999, p[0] / 3)
"""
DISTRIBUTIONS = {
    "f": "uniform normal exponential gamma poisson negative_binomial generalized_negative_binomial",
    "g": "normal gamma negative_binomial generalized_negative_binomial",
    "h": "uniform normal gamma gumbel logistic exponential rayleigh weibull pareto power",
}


def from_other(text):
    if text.startswith("np"):
        return from_text(text)
    with mx.np_shape():
        arrays = {name: x.as_nd_ndarray() for name, x in make_inputs(mx, Random(text), text).items()}
    arrays = {name: x if x.ndim else x.reshape(1) for name, x in arrays.items()}
    scope = {"sym": mx.sym, "contrib": mx.sym.contrib, "internal": mx.sym._internal}
    result = eval(text, scope | {name: mx.sym.var(name) for name in arrays})
    return result[0] if isinstance(result, list) else result, arrays


@functools.cache
def samples():
    """By operator: titles, symbols and arrays. They are dense, not empty, and float32 or whole."""
    found = {}
    for family in FAMILIES:
        answers = load_recording(family)
        for title, case in load_cases(family).items():
            if (case.operator_call or case.numpy_text) and not raises(answers[title]):
                symbol, arrays = (
                    _from_call(title, case.operator_call) if case.operator_call else from_text(title)
                )
                is_plain = all(
                    x.stype == "default"
                    and x.size
                    and x.handle.dtype in (torch.float32, torch.int32, torch.int64, torch.bool)
                    and x.handle.isfinite().all()
                    for x in arrays.values()
                )
                for node in in_order(symbol._heads) if is_plain else ():
                    if node.op and (node is symbol._heads[0][0] or node.op.name.startswith("_np")):
                        found.setdefault(node.op, []).append((title, symbol, arrays))
    others = NumpyCases()
    others.calls(OTHERS, **DISTRIBUTIONS)
    for text in others:
        symbol, arrays = from_other(text)
        found.setdefault(symbol._heads[0][0].op, []).append((text, symbol, arrays))
    return found


def has_numpy_operators(sample):
    title, symbol, _ = sample
    return title.startswith("np") or any(
        node.op and node.op.name.startswith("_npi") for node in in_order(symbol._heads)
    )
