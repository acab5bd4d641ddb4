import numpy as np

from differential import Cases

cases = Cases()


def filled(mx, init, shape, name="x_weight", dtype="float32"):
    array = mx.nd.full(shape, 5, dtype=dtype)
    init(mx.init.InitDesc(name), array)
    return array


@cases.each(
    {"subject": "Zero", "shape": (2, 2)},
    {"subject": "One", "shape": (2, 2)},
    {"subject": "Constant", "shape": (2, 2), "value": 2.5},
    {"subject": "Constant", "shape": (2, 2), "value": [1, 2]},
    {"subject": "LSTMBias", "shape": (8,)},
    {"subject": "LSTMBias", "shape": (13,), "forget_bias": 3.0},
    *({"subject": "Bilinear", "shape": (2, 1, *size)} for size in [(4, 4), (3, 3), (5, 2), (2, 6), (1, 1)]),
    dtype=["float32", "float16", "int32"],
)
def fixed(mx, random, subject, shape, dtype, **settings):
    init = getattr(mx.init, subject)(**settings)
    return filled(mx, init, shape, dtype=dtype)


@cases.each(
    {"subject": "Uniform"},
    {"subject": "Uniform", "scale": 2},
    {"subject": "Normal"},
    {"subject": "Normal", "sigma": 3.0},
    {"subject": "Orthogonal"},
    {"subject": "Orthogonal", "scale": 2, "rand_type": "normal"},
    {"subject": "MSRAPrelu"},
    {"subject": "MSRAPrelu", "factor_type": "in", "slope": 2},
    *(
        {"subject": "Xavier", "rnd_type": kind, "factor_type": factor, "magnitude": 2}
        for kind in ("uniform", "gaussian", "other")
        for factor in ("avg", "in", "out", "other")
    ),
    looseness=2000,  # the draws differ, so this compares their statistics to 2%
)
def drawn(mx, random, subject, **settings):
    init = getattr(mx.init, subject)(**settings)
    values = filled(mx, init, (300, 40, 3, 2)).asnumpy()
    again = mx.init.create(init.dumps())
    return init.dumps(), again == init, 1000 * values.std(), 1000 * np.abs(values).mean()


@cases.each()
def Xavier__vector(mx, random):
    return filled(mx, mx.init.Xavier(), (3,))


@cases.each(shape=[(2, 5), (5, 2), (3, 2, 2)], looseness=5)  # after a decomposition
def Orthogonal__product(mx, random, shape):
    matrix = filled(mx, mx.init.Orthogonal(2), shape).asnumpy().reshape(shape[0], -1)
    return matrix @ matrix.T if matrix.shape[0] < matrix.shape[1] else matrix.T @ matrix


NAMES = "weight bias gamma beta min max bias_quantize moving_mean moving_var moving_avg stn_loc_weight"


@cases.each(name=[*NAMES.split(), "moving_inv_var", "stn_loc_bias", "upsampling0", "x"], plain=[False, True])
def Initializer__names(mx, random, name, plain):
    array = mx.nd.full((1, 1, 2, 2) if name == "upsampling0" else (6,), 5)
    mx.init.Constant(7)(name if plain else mx.init.InitDesc(name), array)
    return array


@cases.each(own=["ones", '["constant", {"value": 3}]', "", "unknown"])
def InitDesc(mx, random, own):
    description, array, init = mx.init.InitDesc("a_bias", {"__init__": own}), mx.nd.ones(2), mx.init.Normal()
    init(description, array)
    return array, str(description), description.attrs, description.global_init is init


@cases.each()
def Initializer__abstract(mx, random):
    return filled(mx, mx.init.Initializer(), (2,))


@cases.each()
def register(mx, random):
    @mx.init.register
    @mx.init.alias("steps")
    class Ramp(mx.init.Initializer):
        def __init__(self, step=1):
            super().__init__(step=step)
            self.step = step

        def _init_weight(self, name, array):
            array[:] = np.arange(array.size).reshape(array.shape) * self.step

    inits = [mx.init.create("Ramp"), mx.init.create("steps", step=2), mx.init.create(Ramp(3).dumps())]
    layer = mx.gluon.nn.Dense(2, in_units=2, bias_initializer="ramp")
    layer.initialize(Ramp(4))
    return [filled(mx, init, (3,)) for init in inits], layer.weight.data(), layer.bias.data()


@cases.each()
def Constant__array(mx, random):
    inits = [mx.init.Constant(value) for value in (mx.nd.array([1, 2]), np.array([[1.5], [2.5]]), 3)]
    return [(filled(mx, init, (2, 2)), init.dumps()) for init in inits]


@cases.each(name=["a_weight", "b_weight", "c_weight", "d_weight"], default=[False, True])
def Load(mx, random, name, default):
    arrays = {"arg:a_weight": mx.nd.array([1, 2]), "b_weight": mx.nd.array([3, 4]), "c_weight": mx.nd.ones(3)}
    return filled(mx, mx.init.Load(arrays, mx.init.One() if default else None), (2,), name)


@cases.each(name=["fc_weight", "fc_bias", "conv_weight", "my_fc_weight"])
def Mixed(mx, random, name):
    return filled(mx, mx.init.Mixed(["fc", "fc|conv"], [mx.init.Constant(2), mx.init.One()]), (2,), name)


@cases.each(
    {"mode": "lstm", "layers": 2, "both": True, "size": 224},
    {"mode": "lstm", "layers": 1, "both": False, "size": 56},
    {"mode": "gru", "layers": 2, "both": False, "size": 78},
    {"mode": "rnn_tanh", "layers": 1, "both": True, "size": 28},
)
def FusedRNN(mx, random, mode, layers, both, size):
    class ByPiece(mx.init.Initializer):
        def _init_weight(self, name, array):
            array[:] = sum(name.encode()) + array.shape[1] / 10

    init = mx.init.FusedRNN(ByPiece(), 2, layers, mode, both, forget_bias=3.0)
    return filled(mx, init, (size,)), init.dumps()
