import tempfile

import numpy as np

from differential import Cases, summary

cases = Cases()


def outcome(mx, action):
    try:
        return summary(mx, action())
    except Exception as error:
        return type(error).__name__


def make(mx, state, **settings):
    """In the state "new", "deferred", "ready" or "twice", which is on two contexts."""
    shape = (2, 0) if state == "deferred" else (2, 3)
    parameter = mx.gluon.Parameter("w", shape=shape, allow_deferred_init=True, **settings)
    if state != "new":
        parameter.initialize("ones", [mx.cpu(1), mx.cpu(2)] if state == "twice" else None)
    return parameter


def observe(mx, parameter):
    readers = [parameter.data, parameter.grad, parameter.list_data, parameter.list_grad, parameter._reduce]
    readers += [lambda: parameter.data(mx.cpu(2)), lambda: parameter.data(mx.Context("cpu_shared", 0))]
    readers += [lambda: str(parameter.list_ctx())]
    return repr(parameter), parameter.grad_req, [outcome(mx, read) for read in readers]


CHANGES = {
    "nothing": lambda mx, p: None,
    "initialize": lambda mx, p: p.initialize(mx.init.Constant(2)),
    "force_reinit": lambda mx, p: p.initialize(mx.init.Constant(2), mx.cpu(2), force_reinit=True),
    "set_data": lambda mx, p: p.set_data(mx.nd.arange(6).reshape(2, 3)),
    "set_numpy": lambda mx, p: p.set_data(np.arange(6).reshape(2, 3)),
    "set_float64": lambda mx, p: p.set_data(mx.nd.ones((2, 3), dtype="float64")),
    "set_wrong_shape": lambda mx, p: p.set_data(mx.nd.ones((3, 3))),
    "shape": lambda mx, p: setattr(p, "shape", (2, 4)),
    "wrong_rank": lambda mx, p: setattr(p, "shape", (2, 3, 1)),
    "cast": lambda mx, p: p.cast("float16"),
    "dtype": lambda mx, p: setattr(p, "dtype", np.float64),
    "freeze": lambda mx, p: setattr(p, "grad_req", "null"),
    "wrong_grad_req": lambda mx, p: setattr(p, "grad_req", "sum"),
    "reset_ctx": lambda mx, p: p.reset_ctx([mx.cpu(2), mx.cpu(3)]),
    "load": lambda mx, p: p._load_init(mx.nd.full((2, 3), 4), None),
    "load_on": lambda mx, p: p._load_init(mx.nd.full((2, 3), 4), [mx.cpu(2), mx.cpu(1)]),
    "zero_grad": lambda mx, p: p.zero_grad(),
    "rows": lambda mx, p: p.row_sparse_data(mx.nd.array([0])),
}


@cases.each(state=["new", "deferred", "ready", "twice"], change=list(CHANGES))
def Parameter(mx, random, state, change):
    parameter = make(mx, state)
    CHANGES[change](mx, parameter)
    return observe(mx, parameter)


@cases.each(
    {"grad_req": "null"},
    {"differentiable": False},
    {"dtype": "int32"},
    {"grad_stype": "row_sparse"},
    {"stype": "dense"},
    {"grad_stype": "dense"},
    {"grad_req": "sum"},
)
def Parameter__settings(mx, random, **settings):
    return observe(mx, make(mx, "ready", **settings))


@cases.each(shape=[None, (0, 2), 3, ()], allow_deferred_init=[False, True])
def Parameter__shapes(mx, random, **settings):
    parameter = mx.gluon.Parameter("w", **settings)
    parameter.initialize("ones")
    return observe(mx, parameter)


@cases.each(own=[None, "ones"], given=[None, "zeros"], name=["weight", "bias", "other"])
def Parameter__choice_of_initializer(mx, random, own, given, name):
    parameter = mx.gluon.Parameter(name, shape=2, init=own)
    parameter.initialize(given, default_init=mx.init.Constant(3))
    return parameter.data()


@cases.each(grad_req=["write", "add"], then=["nothing", "cast", "set_data", "zero_grad", "reset_ctx"])
def Parameter__gradients(mx, random, grad_req, then):
    parameter, seen = make(mx, "twice", grad_req="null"), []
    parameter.grad_req = grad_req
    for _ in range(2):
        with mx.autograd.record():
            heads = [(index + 1) * array * array for index, array in enumerate(parameter.list_data())]
        mx.autograd.backward(heads)
        seen.append(summary(mx, parameter.list_grad()))
        CHANGES[then](mx, parameter)
    return seen, parameter.list_grad()


@cases.each()
def Parameter__mean_over_contexts(mx, random):
    parameter = make(mx, "twice")
    parameter.list_data()[1][:] = random.randn(2, 3)
    with mx.cpu(2):
        return parameter._reduce(), parameter.data()


@cases.each()
def Parameter__set_while_recording(mx, random):
    parameter = make(mx, "ready")
    with mx.autograd.record():
        parameter.set_data(mx.nd.zeros((2, 3)))
    return parameter.data()


@cases.each()
def Parameter__var(mx, random):
    parameter = make(mx, "deferred", lr_mult=2, wd_mult=0.0, dtype="float16", init=mx.init.Normal(1))
    return sorted(parameter.var().list_attr().items()), parameter.var() is parameter.var()


@cases.each(with_trainer=[False, True], contexts=[1, 2])
def Parameter__row_sparse(mx, random, with_trainer, contexts):
    parameter = mx.gluon.Parameter("w", shape=(4, 2), stype="row_sparse", grad_stype="row_sparse")
    parameter.initialize(mx.init.Constant(mx.nd.arange(8).reshape(4, 2)), list(map(mx.cpu, range(contexts))))
    if with_trainer:
        mx.gluon.Trainer([parameter], "sgd")
    rows = mx.nd.array([3, 1, 3])
    readers = [parameter.data, parameter.list_data, lambda: parameter.row_sparse_data([1])]
    readers += [lambda: parameter.row_sparse_data(rows), lambda: parameter.list_row_sparse_data(rows[:1])]
    if with_trainer:
        readers += [parameter._reduce, lambda: mx.gluon.Trainer([parameter], "sgd")]
    return [outcome(mx, read) for read in readers]


@cases.each()
def Constant(mx, random):
    constants = [mx.gluon.Constant("c", [[1, 2]]), mx.gluon.Constant("d", mx.nd.ones(2, dtype="int32"))]
    for constant in constants:
        constant.initialize(default_init=mx.init.Zero())
        constant.grad_req = "write"
    return [(observe(mx, constant), constant.value) for constant in constants]


@cases.each(
    {},
    {"shape": (0, 3)},
    {"shape": (3, 3)},
    {"shape": (2,)},
    {"dtype": "float32"},
    {"dtype": "float16"},
    {"lr_mult": 2},
    {"init": "ones"},
    {"grad_req": "null"},
)
def ParameterDict__get(mx, random, **again):
    first = mx.gluon.ParameterDict("a_")
    weight = first.get("w", shape=(2, 0))
    second = mx.gluon.ParameterDict("a_", first)
    same = second.get("w", **again) is weight
    second.get("b", shape=1)
    return same, weight.init, repr(first), repr(second), list(second), "a_b" in second, second.prefix


@cases.each(name=["c", "w", "new"], value=[None, [1, 2], [1, 3], [1]])
def ParameterDict__get_constant(mx, random, name, value):
    params = mx.gluon.ParameterDict()
    params.get("w", shape=2)
    params.get_constant("c", [1, 2])
    return repr(params.get_constant(name, value and np.array(value)))


@cases.each(name=["a", "b"])
def ParameterDict__update(mx, random, name):
    first, second = mx.gluon.ParameterDict(), mx.gluon.ParameterDict()
    first.get("a", shape=1)
    second.get(name, shape=2)
    first.update(first)
    first.update(second)
    first.setattr("lr_mult", 3)
    first.initialize("ones", mx.cpu(1))
    first.reset_ctx(mx.cpu(2))
    first.zero_grad()
    return {key: (p.lr_mult, p.data()) for key, p in first.items()}, str(first.list_ctx())


@cases.each(
    {},
    {"strip_prefix": "net_", "restore_prefix": "net_"},
    {"strip_prefix": "net_"},
    {"strip_prefix": "other_"},
    {"restore_prefix": "other_"},
    {"names": "abc"},
    {"names": "abc", "allow_missing": True},
    {"names": "a"},
    {"names": "a", "ignore_extra": True},
    {"shape": (3,)},
    {"shape": (0,)},
    {"dtype": "float16"},
    {"dtype": "float16", "cast_dtype": True},
    {"dtype": "float16", "cast_dtype": True, "dtype_source": "saved"},
    {"dtype": "float16", "cast_dtype": True, "dtype_source": "other"},
)
def ParameterDict__files(mx, random, names="ab", shape=(2,), dtype="float32", strip_prefix="", **options):
    source, target = mx.gluon.ParameterDict("net_"), mx.gluon.ParameterDict("net_")
    for name in "ab":
        source.get(name, shape=2).initialize(mx.init.Constant(random.randn(2)))
    for name in names:
        target.get(name, shape=shape, dtype=dtype)
    with tempfile.TemporaryDirectory() as folder:
        source.save(f"{folder}/file", strip_prefix)
        target.load(f"{folder}/file", mx.cpu(1), **options)
        return mx.nd.load(f"{folder}/file"), repr(target), [outcome(mx, p.data) for p in target.values()]


@cases.each()
def ParameterDict__load_dict(mx, random):
    params = mx.gluon.ParameterDict()
    params.get("a"), params.get("b", shape=2)
    params.load_dict({"arg:a": mx.nd.ones(3), "aux:b": mx.nd.zeros(2)})
    return [observe(mx, parameter) for parameter in params.values()]


@cases.each(
    {"count": 2},
    {"count": 1},
    {"count": 4},
    {"count": 4, "even_split": False},
    {"count": 7, "even_split": False},
    {"count": 2, "batch_axis": 1, "even_split": False},
    {"count": 3, "batch_axis": -1},
)
def split_data(mx, random, count, **options):
    data = mx.nd.array(random.randn(6, 3))
    parts = mx.gluon.utils.split_data(data, count, **options)
    data[:] = 0
    return parts


@cases.each(contexts=[(0,), (1,), (0, 1), (1, 2, 3)], from_numpy=[False, True])
def split_and_load(mx, random, contexts, from_numpy):
    data = random.randn(4, 2) if from_numpy else mx.nd.array(random.randn(4, 2), dtype="float64")
    return mx.gluon.utils.split_and_load(data, list(map(mx.cpu, contexts)))


@cases.each(max_norm=[1, 100], check_isfinite=[True, False], stype=["default", "row_sparse"])
def clip_global_norm(mx, random, max_norm, check_isfinite, stype):
    arrays = [mx.nd.array(random.randn(3, 2)).tostype(stype), mx.nd.array(random.randn(4), mx.cpu(1))]
    norm = mx.gluon.utils.clip_global_norm(arrays, max_norm, check_isfinite)
    return norm, type(norm).__name__, arrays


@cases.each(bad=["inf", "nan"])
def clip_global_norm__not_finite(mx, random, bad):
    arrays = [mx.nd.array([1, float(bad)]), mx.nd.ones(2)]
    return str(mx.gluon.utils.clip_global_norm(arrays, 1)), arrays


@cases.each(shape=[None, (), (0,), (2, 0), (2, 1), (-1,)])
def shape_is_known(mx, random, shape):
    return mx.gluon.utils.shape_is_known(shape)
