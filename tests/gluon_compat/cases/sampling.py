"""Random streams differ from MXNet's, so these compare everything about a draw but its values."""

from differential import Cases, find, given, integers, normal, uniform

cases = Cases()

PARAMETERS = {
    "uniform": (1, 3),
    "normal": (1, 2),
    "exponential": (2,),
    "gamma": (2, 3),
    "poisson": (4,),
    "negative_binomial": (3, 0.5),
    "generalized_negative_binomial": (2, 0.5),
}


def form(result):
    if isinstance(result, list):
        return [form(array) for array in result]
    return [result.shape, result.asnumpy().dtype.name, str(result.context), result.stype]


def subjects(pattern):
    return [{"subject": pattern.format(name), "name": name} for name in PARAMETERS]


@cases.each(*subjects("_random_{}"), dtype=["float16", "float32", "float64", "int32"])
def scalar_parameters(mx, random, subject, name, dtype):
    return form(find(mx, subject)(*PARAMETERS[name], shape=(2, 3), dtype=dtype, ctx=mx.cpu(1)))


@cases.each(*subjects("_random_{}"))
def operator_takes_its_shape_from_out(mx, random, subject, name):
    out = mx.nd.zeros((2, 3), dtype="float64")
    return find(mx, subject[1:])(*PARAMETERS[name], out=out) is out, form(out)


@cases.each(*subjects("_random_{}_like"), dtype=["float16", "float64", "int32"])
def like(mx, random, subject, name, dtype):
    return form(find(mx, f"random.{name}_like")(mx.nd.zeros((2, 3), dtype=dtype), *PARAMETERS[name]))


@cases.each(*subjects("_sample_{}"), settings=[{}, {"shape": 3}, {"shape": (1, 2), "dtype": "float64"}])
def array_parameters(mx, random, subject, name, settings):
    arrays = [mx.nd.full((2, 4), value, dtype="float64") for value in PARAMETERS[name]]
    return [form(find(mx, path)(*arrays, **settings)) for path in (subject, f"random.{name}")]


@cases.each(name=[*PARAMETERS, "randint"])
def functions(mx, random, name):
    function, parameters = getattr(mx.random, name), PARAMETERS.get(name, (0, 9))
    out = mx.nd.zeros((2, 2), mx.cpu(1), "int64" if name == "randint" else "float64")
    with mx.cpu(2):
        elsewhere = function(*parameters, (3, 1))
    return form([function(*parameters), elsewhere, function(*parameters, out=out)])


@cases.each(
    {"name": "uniform", "parameters": (2, 2)},
    {"name": "uniform", "parameters": (2, 1)},
    {"name": "uniform", "parameters": ("a", 1)},
    {"name": "uniform", "parameters": (0, 1, (0, 3))},
    {"name": "normal", "parameters": (0, 0)},
    {"name": "exponential", "parameters": (0,)},
    {"name": "exponential", "parameters": (-1,)},
    {"name": "gamma", "parameters": (0, 1)},
    {"name": "poisson", "parameters": (0,)},
    {"name": "poisson", "parameters": (-1,)},
    {"name": "negative_binomial", "parameters": (2, 1)},
    {"name": "negative_binomial", "parameters": (0, 0.5)},
    {"name": "negative_binomial", "parameters": (1.5, 0.5)},
    {"name": "generalized_negative_binomial", "parameters": (0, 1)},
    {"name": "generalized_negative_binomial", "parameters": (-1, 1)},
    {"name": "randint", "parameters": (0.0, 5.0)},
    {"name": "randint", "parameters": (0, 5, 2, "float32")},
)
def edge_parameters(mx, random, name, parameters):
    return getattr(mx.nd.random, name)(*parameters)


@cases.each({"subject": "_random_randint"}, dtype=["int32", "int64"])
def randint(mx, random, subject, dtype):
    return find(mx, subject)(-4, -3, (2, 2), dtype=dtype)


@cases.each(second=["number", "shorter", "float64"])
def unlike_parameters(mx, random, second):
    others = {"number": 3, "shorter": mx.nd.ones(1), "float64": mx.nd.ones(2, dtype="float64")}
    return mx.nd.random.uniform(mx.nd.zeros(2), others[second])


@cases.each()
def randn(mx, random):
    return form(
        [mx.nd.random.randn(2, 3), mx.random.randn(2, loc=1, scale=2, dtype="float64", ctx=mx.cpu(1))]
    )


@cases.each()
def symbols(mx, random):
    sample, data = mx.sym.random, mx.sym.var("data")
    made = [
        sample.uniform(0, 2, (2, 3), name="a"),
        sample.randn(2, 3, name="b"),
        sample.gamma(data, data, 3, name="c"),
        sample.multinomial(data, name="d"),
        sample.multinomial(data, 2, False, name="e"),
        sample.shuffle(data, name="f"),
        sample.normal_like(data, name="g"),
        sample.randint(0, 4, 2, name="h"),
    ]
    shapes = [s.infer_shape(**dict.fromkeys(s.list_arguments(), (4, 5)))[1] for s in made]
    return [[symbol.list_outputs(), sorted(symbol.list_attr().items())] for symbol in made], shapes


@cases.each(value=[1.5, -1, 2**70])
def seed(mx, random, value):
    return mx.random.seed(value)


@cases.each({"subject": "_sample_unique_zipfian"}, shape=[(2, 5), (5,)])
def zipfian(mx, random, subject, shape):
    samples, tries = find(mx, subject)(5, shape)
    return sorted(samples.asnumpy()[0]), form([samples, tries])


certain = given([[0, 1, 0], [0, 0, 1]])
for settings in (
    {},
    {"shape": 1},
    {"shape": (2, 2)},
    {"dtype": "float16"},
    {"dtype": "uint8"},
    {"dtype": "int64"},
):
    cases.operator("sample_multinomial", certain, grad=False, **settings)
cases.operator("sample_multinomial", given([0, 1]), grad=False, get_prob=True)
cases.operator("sample_multinomial", certain.astype("float64"), shape=3, get_prob=True, dtype="float64")
cases.operator("sample_uniform", given([1, 2]), given([1, 2]), shape=2)
cases.operator("shuffle", normal(1, 4), grad=False)
cases.operator("shuffle", given([7, 7, 7]).astype("int32"))

for is_log in (False, True):
    for name, sample, bounds in [
        ("uniform", uniform(1, 2, 2, 3), [(0, 1), (2, 3)]),
        ("normal", normal(2, 3), [(-1, 1), (1, 2)]),
        ("exponential", uniform(0, 2, 2, 3), [(1, 2)]),
        ("gamma", uniform(0.5, 2, 2, 3), [(1, 2), (2, 3)]),
        ("poisson", integers(0, 5, 2, 3), [(1, 2)]),
        ("negative_binomial", integers(0, 5, 2, 3), [(1, 4), (0.2, 0.8)]),
        ("generalized_negative_binomial", integers(0, 5, 2, 3), [(1, 4), (0.2, 0.8)]),
    ]:
        parameters = [uniform(low, high, 2) for low, high in bounds]
        cases.operator(f"random_pdf_{name}", sample, *parameters, is_log=is_log)
    for size in ((2, 3), (2, 4, 3)):
        cases.operator("random_pdf_dirichlet", uniform(0.2, 0.4, *size), uniform(1, 2, 2, 3), is_log=is_log)
cases.operator("random_pdf_dirichlet", given([0.2, 0.8]), given([2, 3]))
cases.operator(
    "random_pdf_exponential", uniform(0, 2, 2).astype("float64"), uniform(1, 2, 2).astype("float64")
)
cases.operator("random_pdf_exponential", uniform(0, 2, 3, 2), uniform(1, 2, 2))
cases.operator("random_pdf_uniform", given([[0, 5]]), given([1]), given([3]))
