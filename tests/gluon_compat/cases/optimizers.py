"""Optimizers, through an Updater, and schedulers."""

import pickle

import numpy as np

from differential import Cases, normal, summary

cases = Cases()

MOMENTUM = {"momentum": 0.9}
BETAS = {"beta1": 0.7, "beta2": 0.8}
EPSILON = {"epsilon": 0.01}
USUAL = {"learning_rate": 0.1, "wd": 0.1, "rescale_grad": 0.5}
# The last of each list is also run with other dtypes and storage types.
OPTIONS = {
    "SGD": [{"lazy_update": False}, MOMENTUM | {"lazy_update": False}, {}, MOMENTUM],
    "ccSGD": [MOMENTUM],
    "NAG": [{}, MOMENTUM],
    "Signum": [{"momentum": 0.0}, {"momentum": 0.7, "wd_lh": 0.2}],
    "LARS": [{}, {"momentum_correction": False} | MOMENTUM, MOMENTUM | {"eta": 0.5, "eps": 0.1}],
    "LBSGD": [
        *(
            {"warmup_strategy": name, "batch_scale": 2, "updates_per_epoch": 1}
            for name in ("linear", "power2", "sqrt", "lars", "none")
        ),
        {"batch_scale": 3, "updates_per_epoch": 2, "begin_epoch": 1, "warmup_epochs": 2},
        MOMENTUM,
    ],
    "DCASGD": [{"lamda": 0.5}],
    "Adam": [{"lazy_update": False}, BETAS | EPSILON],
    "Adamax": [BETAS],
    "Nadam": [BETAS | EPSILON | {"schedule_decay": 0.5}],
    "FTML": [BETAS | EPSILON],
    "LAMB": [{"bias_correction": False}, {"lower_bound": 5.0}, {"upper_bound": 0.5}, BETAS | EPSILON],
    "AdaGrad": [{}, {"eps": 0.1, "wd": 0.0}],
    "GroupAdaGrad": [{}, {"eps": 0.1, "wd": 0.0}],
    "AdaDelta": [{"rho": 0.7} | EPSILON],
    "RMSProp": [{"clip_weights": 0.5}, {"centered": True, "gamma2": 0.6}, {"gamma1": 0.7} | EPSILON],
    "Ftrl": [{"lamda1": 0.3, "beta": 2.0}],
    "Test": [{}],
}


def train(mx, random, optimizer, dtype="float32", stype="default", sparse=False, steps=4, count=2):
    updater = mx.optimizer.get_updater(optimizer)
    weights = [normal(4, 2).astype(dtype).make(mx, random).tostype(stype) for _ in range(count)]
    grad = normal(4, 2).astype(dtype)
    for _ in range(steps):
        grads = [(grad.sparse("row_sparse") if sparse else grad).make(mx, random) for _ in weights]
        updater(list(range(count)), grads, weights)
    return weights, dense(updater.states), optimizer.num_update


def dense(state):
    if isinstance(state, (dict, tuple, list)):
        return [dense(part) for part in (state.values() if isinstance(state, dict) else state)]
    return None if state is None else [state.stype, state.asnumpy()]


@cases.each(subject=[*OPTIONS])
def defaults(mx, random, subject):
    return train(mx, random, mx.optimizer.create(subject))


@cases.each(subject=[*OPTIONS, "SGLD", "Optimizer"])
def attributes(mx, random, subject):
    return dict(
        sorted(vars(getattr(mx.optimizer.contrib if "Group" in subject else mx.optimizer, subject)()).items())
    )


EVERY = [{"subject": name} | options for name, choices in OPTIONS.items() for options in choices]
LAST = [{"subject": name} | choices[-1] for name, choices in OPTIONS.items()]


@cases.each(*EVERY, clip_gradient=[None, 0.3], sparse=[False, True])
def steps(mx, random, subject, sparse, **options):
    return train(mx, random, mx.optimizer.create(subject, **USUAL | options), sparse=sparse)


@cases.each(*(row for row in LAST if row["subject"] != "LARS"))
@cases.each(*(row for row in LAST if row["subject"] == "LARS"), looseness=10)  # MXNet squares in float16
def multi_precision(mx, random, subject, **options):
    optimizer = mx.optimizer.create(subject, multi_precision=True, **USUAL | options)
    return train(mx, random, optimizer, "float16")


def among(*names):
    return [row for row in LAST if row["subject"] in names]


@cases.each(*among("SGD", "Adam"))
def multi_precision_rows(mx, random, subject, **options):
    optimizer = mx.optimizer.create(subject, multi_precision=True, **USUAL | options)
    return train(mx, random, optimizer, "float16", sparse=True)


# MXNet rounds every intermediate value to float16, and some products of settings to float32.
@cases.each(*among("SGD", "NAG", "Adam", "Adamax", "DCASGD"), dtype=["float16"], looseness=4)
@cases.each(
    *among("SGD", "NAG", "Signum", "Adam", "Adamax", "Nadam", "FTML", "DCASGD"),
    dtype=["float64"],
    looseness=1e3,
)
def dtypes(mx, random, subject, dtype, **options):
    return train(mx, random, mx.optimizer.create(subject, **USUAL | options), dtype)


@cases.each(
    *(row for row in EVERY if row["subject"] in ("SGD", "Adam", "AdaGrad", "GroupAdaGrad", "Ftrl", "RMSProp"))
)
def row_sparse_weights(mx, random, subject, **options):
    return train(mx, random, mx.optimizer.create(subject, **USUAL | options), stype="row_sparse", sparse=True)


@cases.each(*LAST)
def scheduled(mx, random, subject, **options):
    scheduler = mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=0.2)
    optimizer = mx.optimizer.create(subject, lr_scheduler=scheduler, begin_num_update=1, **options)
    return train(mx, random, optimizer, steps=3, count=5)[0], optimizer.lr, optimizer.learning_rate


@cases.each(subject=["SGD", "Adam"])
def uneven_counts(mx, random, subject):
    scheduler = mx.lr_scheduler.FactorScheduler(1, 0.5)
    optimizer = mx.optimizer.create(subject, learning_rate=0.5, lr_scheduler=scheduler)
    updater, weights = mx.optimizer.Updater(optimizer), [normal(2).make(mx, random) for _ in range(6)]
    for chosen in ([5], [5], range(6), range(6)):
        updater(list(chosen), [normal(2).make(mx, random) for _ in chosen], [weights[i] for i in chosen])
    return weights, optimizer._index_update_count


@cases.each(subject=["SGD", "Adam", "LARS"])
def multipliers(mx, random, subject):
    names = dict(enumerate(["a_weight", "a_bias", "a_gamma", "a_beta", "other"]))
    optimizer = mx.optimizer.create(subject, param_idx2name=names, **USUAL)
    exempt = dict(optimizer.wd_mult)
    optimizer.set_lr_mult({0: 2.0, "a_weight": 5.0, "a_bias": 0.0})
    optimizer.set_wd_mult({"a_beta": 3.0, 4: 0.5})
    rates = [(optimizer._get_lr(index), optimizer._get_wd(index)) for index in range(6)]
    return exempt, rates, train(mx, random, optimizer, count=6)[0]


@cases.each()
def Optimizer__symbol_multipliers(mx, random):
    weight = mx.sym.var("fc_weight", lr_mult=0.5, wd_mult=2)
    net = mx.sym.FullyConnected(mx.sym.var("data"), weight, num_hidden=2, name="fc")
    optimizer = mx.optimizer.SGD(sym=net, param_idx2name={0: "fc_weight", 1: "fc_bias"})
    return optimizer.lr_mult, optimizer.wd_mult


@cases.each()
def SGLD(mx, random):
    weight = mx.nd.ones((2, 3))
    mx.optimizer.SGLD().update(0, weight, mx.nd.ones((2, 3)), None)
    return weight.shape, np.dtype(weight.dtype).name


@cases.each(dtype=["float32", "float16"])
def Optimizer__subclass(mx, random, dtype):
    class Own(mx.optimizer.Optimizer):
        def create_state(self, index, weight):
            return mx.nd.zeros(weight.shape, weight.context, dtype=weight.dtype)

        def update(self, index, weight, grad, state):
            self._update_count(index)
            state[:] = 0.5 * state + grad * self.rescale_grad + self._get_wd(index) * weight
            weight[:] -= self._get_lr(index) * state / self._index_update_count[index]

    mx.optimizer.register(Own)
    try:
        return train(mx, random, mx.optimizer.create("OWN", multi_precision=True, **USUAL), dtype)
    finally:
        del mx.optimizer.Optimizer.opt_registry["own"]


@cases.each(
    subject=["SGD", "NAG", "Adam", "LAMB", "RMSProp"],
    method=["update", "update_multi_precision", "create_state", "_get_lr", "_get_lrs", "_get_wd", "_get_wds"],
)
def overridden(mx, random, subject, method):
    base, seen = getattr(mx.optimizer, subject), []

    def override(self, index, *arguments):
        result = getattr(base, method)(self, index, *arguments)
        if method.startswith("_get"):
            return [2 * value for value in result] if method.endswith("s") else 2 * result
        seen.append(index)
        return result

    optimizer = type("Own", (base,), {method: override})(**USUAL)
    return train(mx, random, optimizer, steps=2, count=5)[0], seen


@cases.each(subject=["SGD", "Adam", "RMSProp"], dump_optimizer=[False, True])
def resumed(mx, random, subject, dump_optimizer):
    weight, grad = normal(3).make(mx, random), normal(3).make(mx, random)
    first = mx.optimizer.Updater(mx.optimizer.create(subject, **USUAL | OPTIONS[subject][-1]))
    first("w", grad, weight)
    second = mx.optimizer.Updater(mx.optimizer.create(subject, **OPTIONS[subject][-1]))
    second.set_states(first.get_states(dump_optimizer))
    synced = dict(second.states_synced)
    second(b"w", grad, weight)
    return weight, second.states, synced, second.states_synced, second.optimizer.lr


@cases.each()
def Updater(mx, random):
    optimizer = mx.optimizer.Adam()
    updater = mx.optimizer.Updater(optimizer)
    for device in (0, 1, 1):
        updater(device, mx.nd.ones(2, mx.cpu(device)), mx.nd.ones(2, mx.cpu(device)))
    optimizer.param_dict = {0: None}
    copied = pickle.loads(pickle.dumps(optimizer))
    moved = updater.sync_state_context([(mx.nd.ones(1),), None], mx.cpu(1))
    return copied._all_index_update_counts, copied.param_dict, updater.aggregate_updates, moved


MISTAKES = {
    "unknown name": lambda o, mx: o.create("nothing"),
    "unknown argument": lambda o, mx: o.create("adam", momentum=0.9),
    "names in a list": lambda o, mx: o.SGD(param_idx2name=["a"]),
    "no class": lambda o, mx: o.register(3),
    "no update": lambda o, mx: o.Optimizer().update(0, None, None, None),
    "old scale": lambda o, mx: o.SGD().set_lr_scale({}),
    "scheduled": lambda o, mx: o.SGD(lr_scheduler=mx.lr_scheduler.FactorScheduler(1)).set_learning_rate(1),
    "no array": lambda o, mx: o.Adam().update(0, np.ones(2), np.ones(2), None),
    "shapes": lambda o, mx: o.Updater(o.Adam())(0, mx.nd.ones(3), mx.nd.ones(2)),
    "no matrix": lambda o, mx: o.contrib.GroupAdaGrad().create_state(0, mx.nd.ones(2)),
}


@cases.each(mistake=MISTAKES)
def Optimizer__mistake(mx, random, mistake):
    MISTAKES[mistake](mx.optimizer, mx)


SCHEDULERS = [
    {"subject": "FactorScheduler", "step": 2},
    {"subject": "FactorScheduler", "step": 2, "factor": 0.5, "stop_factor_lr": 0.1},
    {"subject": "MultiFactorScheduler", "step": [1, 4, 5], "factor": 0.5},
    {"subject": "PolyScheduler", "max_update": 8},
    {"subject": "PolyScheduler", "max_update": 8, "pwr": 0.5, "final_lr": 0.1},
    {"subject": "CosineScheduler", "max_update": 8, "final_lr": 0.1},
]
WARMUPS = [{}, {"warmup_steps": 3}, {"warmup_steps": 3, "warmup_begin_lr": 0.2}]
WARMUPS.append(WARMUPS[-1] | {"warmup_mode": "constant"})


@cases.each(*(row | warmup for row in SCHEDULERS for warmup in WARMUPS), updates=[range(11), [6, 2, 20, 3]])
def schedule(mx, random, subject, updates, **options):
    scheduler = getattr(mx.lr_scheduler, subject)(base_lr=0.8, **options)
    return [float(scheduler(update)) for update in updates], summary(
        mx, dict(sorted(vars(scheduler).items()))
    )


@cases.each(
    *(
        {"subject": "LRScheduler"} | bad
        for bad in (
            {},
            {"warmup_steps": -1},
            {"warmup_steps": 1.0},
            {"warmup_begin_lr": 1},
            {"warmup_mode": "x"},
        )
    ),
    *({"subject": "FactorScheduler"} | bad for bad in ({"step": 0}, {"step": 1, "factor": 2})),
    *({"subject": "MultiFactorScheduler", "step": step} for step in ([], (1, 2), [2, 2], [0, 1], 3)),
    *(
        {"subject": name, "max_update": bad}
        for name in ("PolyScheduler", "CosineScheduler")
        for bad in (0, 2.0)
    ),
)
def bad_schedule(mx, random, subject, **options):
    return getattr(mx.lr_scheduler, subject)(**options)(1)
