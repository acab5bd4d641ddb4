"""The update operators."""

import itertools

from differential import Cases, find, given, normal, uniform

cases = Cases()

SHAPE = (3, 2)
W, P = normal(*SHAPE), uniform(1, 2, *SHAPE)  # P is for sums of squares
SMALL = uniform(-0.5, 0.5, *SHAPE)
USUAL = {"wd": 0.1, "rescale_grad": 0.5}
BETAS = {"beta1": 0.7, "beta2": 0.8, "epsilon": 0.01}
CLIP = {"clip_gradient": 0.3}

# States, required attributes, and the optional ones.
SINGLE = {
    "sgd_update": ([], {"lr": 0.1}, [USUAL, CLIP | {"lazy_update": False}]),
    "sgd_mom_update": ([W], {"lr": 0.1}, [USUAL | {"momentum": 0.9}, CLIP, {"rescale_grad": 0}]),
    # MXNet's momentum depends on whether out is the weight if there is a decay: see in_place.
    "nag_mom_update": ([W], {"lr": 0.1}, [{"rescale_grad": 0.5, "momentum": 0.9}, CLIP]),
    "signsgd_update": ([], {"lr": 0.1}, [USUAL, CLIP]),
    "signum_update": ([W], {"lr": 0.1}, [USUAL | {"momentum": 0.9, "wd_lh": 0.2}, CLIP]),
    "adam_update": ([W, P], {"lr": 0.1}, [USUAL | BETAS, CLIP, {"beta1": 0.0}]),
    "ftml_update": ([P, P, W], {"lr": 0.1, "t": 3}, [USUAL | BETAS, {"clip_grad": 0.3}]),
    "ftrl_update": ([W, P], {"lr": 0.1}, [USUAL | {"lamda1": 0.6, "beta": 2.0}, CLIP]),
    "rmsprop_update": (
        [P],
        {"lr": 0.1},
        [USUAL | {"gamma1": 0.7, "epsilon": 0.1}, CLIP, {"clip_weights": 0.5}],
    ),
    "rmspropalex_update": (
        [P, SMALL, W],
        {"lr": 0.1},
        [USUAL | {"gamma1": 0.7, "gamma2": 0.6, "epsilon": 0.1}, CLIP, {"clip_weights": 0.5}],
    ),
    "lamb_update_phase1": ([W, P], {"t": 2, "wd": 0.0}, [USUAL | BETAS, CLIP, {"bias_correction": False}]),
}
for name, (states, required, options) in SINGLE.items():
    for chosen in [{}, *itertools.accumulate(options, dict.__or__)]:
        cases.operator(name, W, W, *states, grad=False, **required | chosen)
    for dtype in ("float16", "float64"):
        inputs = [item.astype(dtype) for item in (W, W, *states)]
        # MXNet rounds every intermediate value to float16, and some products of settings to float32.
        looseness = {"float16": 4, "float64": 1e3}[dtype]
        cases.operator(name, *inputs, grad=False, looseness=looseness, **required | options[0])
    cases.operator(name, W, normal(2, 3), *states, grad=False, **required)
    cases.operator(name, W, W.astype("float64"), *states, grad=False, **required)
    cases.operator(name, W, W, *states, grad=False)

H = W.astype("float16")
for name in ("sgd_update", "sgd_mom_update", "nag_mom_update", "lamb_update_phase1"):
    states, required, options = SINGLE[name]
    for chosen in [{}, *itertools.accumulate(options, dict.__or__)]:
        cases.operator(f"mp_{name}", H, H, *states, W, grad=False, **required | chosen)
cases.operator("mp_sgd_update", H, H, H, grad=False, lr=0.1)
cases.operator("sgd_mom_update", W, W, normal(2, 2), grad=False, lr=0.1, momentum=0.9)

for r1, r2 in ((2.0, 3.0), (0.0, 3.0), (2.0, 0.0)):
    for bounds in ({}, {"lower_bound": 2.5}, {"upper_bound": 1.5}):
        norms = given([r1]), given([r2])
        cases.operator("lamb_update_phase2", W, W, *norms, grad=False, lr=0.1, **bounds)
        cases.operator("mp_lamb_update_phase2", H, W, *norms, W, grad=False, lr=0.1, **bounds)

for scale, chosen in [(1.0, {}), (0.5, BETAS | {"wd": 0.1}), (0.5, CLIP)]:
    cases.operator("_mp_adamw_update", H, H, W, P, W, given([scale]), grad=False, lr=0.1, eta=0.7, **chosen)
cases.operator("_adamw_update", W, W, W, P, given([1.0]), grad=False, lr=0.1, eta=0.7, wd=0.1, **BETAS)

V = normal(4)
RATES = {"lrs": (0.1, 0.2), "wds": (0.0, 0.3)}
cases.operator("multi_sgd_update", W, W, V, V, grad=False, lrs=(0.1,), wds=(0.1,), num_weights=2)
cases.operator("multi_sgd_update", W, W, V, grad=False, num_weights=2, **RATES)

for dtype in ("float16", "float32", "float64"):
    cases.operator("multi_sum_sq", W.astype(dtype), V.astype(dtype), grad=False, num_arrays=2, looseness=10)
cases.operator("multi_sum_sq", W, V, grad=False, num_arrays=3)
cases.operator("reset_arrays", W, V.astype("float16"), grad=False, num_arrays=2)
for chosen in ({}, {"rescale_grad": 0.5}):
    sums = given([0.0, 2, 3, 4]), given([1.0, 0, 2, 5])
    cases.operator("multi_lars", V, *sums, uniform(0, 1, 4), grad=False, eta=0.1, eps=0.01, **chosen)


def arrays(mx, random, *inputs):
    return [item.make(mx, random) for item in inputs]


@cases.each(
    scale=[0.5, 0.0, float("nan"), float("inf"), "array"],
    subject=["contrib.adamw_update", "contrib.mp_adamw_update"],
)
def adamw(mx, random, scale, subject):
    weight, grad, *states = arrays(mx, random, *((H, H, W, P, W) if "mp_" in subject else (W, W, W, P)))
    scale = mx.nd.array([0.25]) if scale == "array" else scale
    result = find(mx, subject)(weight, grad, *states, scale, 0.1, 0.7, wd=0.2, out=weight, **BETAS, **CLIP)
    return result is weight, weight, states


@cases.each(
    {"subject": "sparse.adagrad_update", "width": 2},
    {"subject": "contrib.group_adagrad_update", "width": 1},
    options=[{}, {"rescale_grad": 0.5, "epsilon": 0.1} | CLIP, {"wd": 0.1}],
    stype=["default", "row_sparse"],
)
def adagrad(mx, random, subject, width, options, stype):
    weight, grad, history = arrays(mx, random, W, W.sparse("row_sparse"), uniform(1, 2, 3, width))
    weight, history = weight.tostype(stype), history.tostype(stype)
    find(mx, subject)(weight, grad, history, lr=0.1, out=weight, **options)
    return weight, history


@cases.each(subject=["sgd_mom_update", "nag_mom_update", "adam_update", "rmsprop_update", "ftml_update"])
def in_place(mx, random, subject):
    states, required, (usual, *_) = SINGLE[subject]
    weight, grad, *states = arrays(mx, random, W, W, *states)
    find(mx, subject)(weight, grad, *states, out=weight, **required | usual | {"wd": 0.2})
    return weight, grad, states


@cases.each(
    {},
    {"rescale_grad": 0.5} | CLIP,
    subject=[
        f"{a}multi_{b}sgd_{c}update" for a in ("", "preloaded_") for b in ("", "mp_") for c in ("", "mom_")
    ],
)
def multi_sgd(mx, random, subject, **options):
    has_master, has_momentum, inputs = "mp_" in subject, "mom_" in subject, []
    for item in (W, V):
        inputs += [item.astype("float16") if has_master else item] * 2 + [item] * (has_master + has_momentum)
    inputs = arrays(mx, random, *inputs)
    options |= {"momentum": 0.9} if has_momentum else {}
    rates = [mx.nd.array(values) for values in RATES.values()] if "preloaded" in subject else []
    weights = inputs[:: len(inputs) // 2]
    find(mx, subject)(*inputs, *rates, num_weights=2, out=weights, **options, **({} if rates else RATES))
    return inputs


def columns(mx, random, has_master):
    rows = []
    for item, squares in ((W, P), (V, uniform(1, 2, 4))):
        half = item.astype("float16")
        rows.append(
            arrays(
                mx,
                random,
                *((half, half, item, squares, item) if has_master else (item, item, item, squares)),
            )
        )
        if has_master:
            rows[-1][-1] = rows[-1][0].astype("float32")
    return [list(column) for column in zip(*rows)]


@cases.each({}, {"scale": 0.0}, BETAS | CLIP, subject=["_multi_adamw_update", "_multi_mp_adamw_update"])
def multi_adamw(mx, random, subject, scale=0.5, **options):
    weights, grads, *states = columns(mx, random, "mp_" in subject)
    update = getattr(mx.nd.contrib, subject[1:])
    update(weights, grads, *states, scale, etas=[1.0, 0.5], out=weights, **RATES, **options)
    return weights, states


@cases.each(
    {},
    BETAS | CLIP | {"rescale_grad": 0.5},
    {"bias_correction": False, "lower_bound": 5.0},
    {"upper_bound": 0.5},
    subject=["_multi_lamb_update", "_multi_mp_lamb_update"],
    looseness=4,  # for a norm, MXNet squares in float16
)
def multi_lamb(mx, random, subject, **options):
    weights, grads, *states = columns(mx, random, "mp_" in subject)
    getattr(mx.nd.contrib, subject[1:])(weights, grads, *states, [1, 3], out=weights, **RATES, **options)
    return weights, states


@cases.each(
    *(
        {"subject": name, "lazy_update": lazy}
        for name in ("sgd_update", "sgd_mom_update", "adam_update")
        for lazy in (True, False)
    ),
    {"subject": "ftrl_update"},
    {"subject": "nag_mom_update"},
    stype=["default", "row_sparse"],
    density=[0.0, 0.6],
)
def row_sparse_gradient(mx, random, subject, stype, density, **options):
    states, required, (usual, *_) = SINGLE[subject]
    weight, grad = arrays(mx, random, normal(5, 2), normal(5, 2).sparse("row_sparse", density))
    weight = weight.tostype(stype)
    state_stype = stype if options.get("lazy_update", True) else "default"
    states = [uniform(1, 2, 5, 2).make(mx, random).tostype(state_stype) for _ in states]
    result = find(mx, subject)(weight, grad, *states, out=weight, **required | usual | CLIP | options)
    return result is weight, weight, grad, states
