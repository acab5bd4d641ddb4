import copy
import operator
import pickle
import tempfile
from pathlib import Path

import numpy as np

from differential import Cases, head_gradients, integers, normal

cases = Cases()
DTYPES = ["float16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool"]


def evaluate(mx, call, x):
    return eval(call, {"mx": mx, "nd": mx.nd, "np": np, "copy": copy, "pickle": pickle, "x": x})


DIFFERENTIABLE = """
    x.reshape(3,2) x.reshape((-1,)) x.reshape([0,-4,1,-1]) x.reshape(shape=(-2,1)) x.reshape(-3)
    x.reshape((-1,0),reverse=True) x.T x.reshape(6).T x.flatten() x.flatten(inplace=True) x.expand_dims(-1)
    x.expand_dims(1,inplace=True) x[:1].squeeze() x[:1].squeeze(0,inplace=True)
    x[:1,:1].squeeze(inplace=True) x.broadcast_to((2,2,3)) x.broadcast_to(shape=(2,3))
    x[0].broadcast_like(x) x.split_v2(3,1)[1] x.diag(1) x.copy() x.copyto(mx.cpu(1))
    x.copyto(nd.zeros((2,3),dtype='float64')) x.as_in_context(mx.cpu())*1 x.as_in_context(mx.cpu(1))
    x.astype('float64') x.astype(np.float16) x.astype('float32') nd.array(x)
    x.astype('float32',copy=False).reshape(6) x.tostype('default') x.detach()*x copy.deepcopy(x)*x
    x.transpose((1,0)) x.swapaxes(0,1) x.flip(1) x.tile((1,2)) x.repeat(2,1) x.split(3)[2]
    x.slice((0,1),(1,3)) x.slice_axis(1,0,2) x.take(nd.array([1])) x.pick(nd.array([2,0]))
    x.reshape_like(x.T) list(x)[1] nd.moveaxis(x,0,1) nd.full((2,2,3),x)
"""


@cases.each(call=DIFFERENTIABLE.split())
def NDArray__methods(mx, random, call):
    x = normal(2, 3).make(mx, random)
    x.attach_grad()
    with mx.autograd.record():
        result = evaluate(mx, call, x)
    result.backward(*(g.as_in_context(result.ctx) for g in head_gradients(mx, random, [result])))
    answer = [result.asnumpy(), str(result.ctx), x.grad]
    evaluate(mx, call, x)[:] = 0
    return [*answer, int((x.asnumpy() == 0).sum())]  # the count shows a view


PLAIN = """
    x.ndim x.size x.shape x.stype x.writable len(x) x.grad str(x.context) repr(x) str(x/3) f'{x[0]}'
    repr(x[1:1]) repr(nd.array(3.)) repr(x.astype('int32').copyto(mx.cpu(1))) repr(nd.arange(2000))
    repr(x.astype('bool')) bool(x) bool(x[0,0]) bool(x[0,1]) bool(x[1:1]) x.asscalar() x[1,1].asscalar()
    nd.array(3.).asscalar() float(x[0,0]) int(x[0,0]) list(x[0]) list(reversed(x)) len(nd.array(3.))
    len({x,x,x.copy()}) x.reshape(2,2) x.reshape(7) x.reshape() x.reshape(4,-1) x.reshape(-1,-1)
    x.reshape(0,0,0) x.reshape(3.0,2) x.reshape(6,order='C') x.expand_dims(5,True) x.squeeze(0,True)
    x.broadcast_to((3,)) x.broadcast_to((2,4)) x.copyto(x) x.copyto(x.T) x.copyto(3) x.astype(int)
    x.astype(None) x.reshape(6).tostype('csr') x.tostype('csr') x.tostype('row_sparse')
    x.copyto(nd.zeros((2,3),stype='csr')) x.wait_to_read() x.as_nd_ndarray() np.sum(x)
    nd.NDArray(None).__class__.__name__ x+[1] np.ones(3)+x np.float32(2)*x
    x.slice_assign_scalar(7,(0,),(1,),(1,)) x.slice_assign(x[1:]*2,(0,),(1,),(1,)) copy.copy(x)
    pickle.loads(pickle.dumps(x.copyto(mx.cpu(1)))) pickle.loads(pickle.dumps(x[1:1]))
    x.__getstate__()['handle'].hex() nd.concatenate([x],always_copy=False)
    x.tostype('csr').__getstate__()['handle'].hex() copy.deepcopy(x.tostype('row_sparse'))
"""


@cases.each(call=PLAIN.split())
def NDArray(mx, random, call):
    return evaluate(mx, call, mx.nd.arange(6).reshape(2, 3))


@cases.each()
def NDArray__public_names(mx, random):
    return [name for name in dir(mx.nd.NDArray) if not name.startswith("_")]


@cases.each(source=DTYPES)
def NDArray__astype(mx, random, source):
    x = mx.nd.array([0, 1.75, 100], dtype=source)
    return [x.astype(dtype) for dtype in DTYPES], type(x[1].asscalar()) is x.dtype


@cases.each(
    change=["iadd", "isub", "imul", "itruediv", "imod"],
    operand=["2", "2.5", "np.float64(3)", "x*2", "x[0]*2", "x"],
    dtype=["float16", "float32", "int32"],
)
def NDArray__in_place(mx, random, change, operand, dtype):
    x = integers(1, 20, 2, 3).astype(dtype).make(mx, random)
    view = x.reshape(6)
    return getattr(operator, change)(x, evaluate(mx, operand, x)) is x, view


@cases.each(operand=["nd.ones((2,2,3))", "nd.ones(2)", "x.astype('float64')", "[1]", "np.ones(3)"])
def NDArray__in_place_misfits(mx, random, operand):
    x = mx.nd.ones((2, 3))
    x += evaluate(mx, operand, x)
    return x


@cases.each(target=["x", "x*2", "x[0]", "nd.ones(3)"])
def NDArray__in_place_while_recording(mx, random, target):
    x = mx.nd.ones((2, 3))
    x.attach_grad()
    with mx.autograd.record():
        y = evaluate(mx, target, x)
        y += 1
    return y


SAVED = """
    x [] {} [x,x[0].astype('int8')] {'a':x.astype('float16'),'':x.astype('bool'),'é':x[1:1]}
    x.copyto(mx.cpu(1)) [x.tostype('csr'),x.tostype('row_sparse')] x[:1,1] (x,) [1] {1:x}
"""


@cases.each(data=SAVED.split(), subject=["save", "load", "load_frombuffer"])
def files(mx, random, data, subject):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "arrays")
        mx.nd.save(str(path), evaluate(mx, data, mx.nd.arange(6).reshape(2, 3)))
        if subject == "save":
            return path.read_bytes().hex()
        return mx.nd.load(str(path)) if subject == "load" else mx.nd.load_frombuffer(path.read_bytes())


# One float32 array of shape (2,), in the records of versions before 0.12.
@cases.each(start=["01000000 02000000", "c8fa93f9 01000000 0200000000000000"])
def load_frombuffer__old_records(mx, random, start):
    header = "1201000000000000 0000000000000000 0100000000000000"
    rest = "01000000 00000000 00000000 0000803f 00000040 0000000000000000"
    return mx.nd.load_frombuffer(bytes.fromhex(header + start + rest))
