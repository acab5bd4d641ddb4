from differential import Cases, head_gradients, normal, uniform

cases = Cases()


def batch_norm(name, shape, dtype="float32", parameter_dtype="float32", **attributes):
    size = shape[attributes.get("axis", 1)]
    train, fixed = attributes.get("train", True), attributes.get("fix_gamma", True)
    gamma = uniform(1, 1, size) if fixed else normal(size)  # MXNet overwrites a fixed gamma
    # MXNet's gradient is wrong after a forward pass in prediction mode, unless backward is in that mode too.
    attributes.setdefault("grad", train)
    if dtype == "float16":  # MXNet rounds the terms of this float32 gradient to half
        gamma = gamma.constant()
    parameters = [gamma, normal(size), normal(size).constant(), uniform(0.5, 2, size).constant()]
    inputs = [normal(*shape).astype(dtype), *(item.astype(parameter_dtype) for item in parameters)]
    cases.operator(name, *inputs, **attributes)


for name, extra in (
    ("BatchNorm", {}),
    ("contrib.BatchNormWithReLU", {}),
    ("contrib.SyncBatchNorm", {"key": "k"}),
):
    for train in (True, False):
        batch_norm(name, (3, 2, 2, 2), train=train, **extra)
        batch_norm(name, (3, 2, 2, 2), train=train, fix_gamma=False, eps=0.125, momentum=0.25, **extra)
        grad = train and "ReLU" not in name  # with the moving statistics, MXNet's backward skips the ReLU
        batch_norm(
            name, (3, 2, 2, 2), train=train, grad=grad, fix_gamma=False, use_global_stats=True, **extra
        )
for train in (True, False):
    for shape, axis in (
        ((5, 3), 1),
        ((1, 3), 1),
        ((3, 2, 4), 0),
        ((3, 2, 4), -1),
        ((2, 2, 3, 2), 2),
        ((4,), 0),
    ):
        batch_norm("BatchNorm", shape, axis=axis, fix_gamma=False, train=train)
    batch_norm("BatchNorm", (2, 2, 2, 1, 2), fix_gamma=False, train=train)
    batch_norm("BatchNorm", (4, 3, 2), "float16", fix_gamma=False, train=train)
    batch_norm(
        "BatchNorm", (4, 3, 2), "float64", "float64", fix_gamma=False, eps=1e-5, momentum=0.5, train=train
    )
batch_norm("BatchNorm", (4, 3), "float64")
batch_norm("BatchNorm", (4, 3), "float16", "float16")
cases.operator("BatchNorm", normal(4, 3), *[uniform(1, 2, 3)] * 4, axis=2)


@cases.each(fix_gamma=[True, False])
def BatchNorm__gradient_in_prediction(mx, random, fix_gamma):
    inputs = [mx.nd.array(random.uniform(0.5, 2, shape)) for shape in ((4, 3, 2), 3, 3, 3, 3)]
    for array in inputs[:3]:
        array.attach_grad()
    with mx.autograd.record(train_mode=False):
        result = mx.nd.BatchNorm(*inputs, fix_gamma=fix_gamma)
    mx.autograd.backward([result], head_gradients(mx, random, [result]), train_mode=False)
    return result, [array.grad for array in inputs[:3]], inputs[3:]


@cases.each(train=[True, False], shape=[(6, 3), (2, 3, 2, 2)])
def BatchNorm__statistics(mx, random, train, shape):
    data = mx.nd.array(random.randn(*shape))
    parameters = [mx.nd.array(random.uniform(0.5, 2, 3)) for _ in range(4)]
    with mx.autograd.pause(train):
        return mx.nd.BatchNorm(data, *parameters, output_mean_var=True, fix_gamma=False)


@cases.each({}, {"fix_gamma": False, "momentum": 0.5}, {"use_global_stats": True}, train=[True, False])
def BatchNorm_v1(mx, random, train, **attributes):
    """MXNet offers no way to give it moving statistics except in a graph."""
    node = mx.sym.BatchNorm_v1(mx.sym.var("x"), name="op", **attributes)
    executor = node.simple_bind(mx.cpu(), x=(3, 2, 2, 2))
    for array in executor.arg_arrays + executor.aux_arrays:
        array[:] = random.uniform(0.5, 2, array.shape)
    outputs = executor.forward(is_train=train)
    if not train:
        return node.list_arguments(), node.list_auxiliary_states(), outputs
    executor.backward(head_gradients(mx, random, outputs))
    return outputs, executor.grad_arrays, executor.aux_arrays


def affine(name, shape, size, dtype="float32", **attributes):
    cases.operator(name, *(normal(*s).astype(dtype) for s in (shape, (size,), (size,))), **attributes)


for axis in (0, 1, -1, -2):
    affine("LayerNorm", (3, 4, 5), (3, 4, 5)[axis], axis=axis)
    affine("LayerNorm", (3, 4, 5), (3, 4, 5)[axis], axis=axis, output_mean_var=True, grad=False)
affine("LayerNorm", (5,), 5, eps=0.5)
affine("LayerNorm", (2, 5), 4)
affine("LayerNorm", (2, 5), 5, axis=2)
for groups in (1, 2, 4, 3):
    affine("GroupNorm", (2, 4, 2, 3), groups, num_groups=groups)
affine("GroupNorm", (2, 4, 3), 2, num_groups=2, output_mean_var=True, grad=False)
affine("GroupNorm", (2, 4, 3), 4, num_groups=2)
affine("GroupNorm", (2, 4), 2, num_groups=2)
for shape in ((2, 3, 4), (2, 3, 2, 2), (1, 3, 2, 2, 2), (2, 3)):
    affine("InstanceNorm", shape, 3)
affine("InstanceNorm", (2, 3, 4), 3, eps=0.5)
affine("InstanceNorm", (2, 3, 4), 4)
for name, size in (("LayerNorm", 5), ("GroupNorm", 1)):
    affine(name, (2, 2, 5), size, "float64", eps=0.125)
    affine(name, (2, 2, 5), size, "float16", looseness=2)  # MXNet rounds to half after every step
cases.operator("LayerNorm", normal(2, 3).astype("float64"), normal(3), normal(3))

for mode in ("instance", "channel", "spatial"):
    for shape in ((2, 3), (2, 3, 2), (2, 2, 3, 2)):
        cases.operator("L2Normalization", normal(*shape), mode=mode)
    cases.operator("L2Normalization", normal(2, 3, 2).astype("float64"), mode=mode, eps=0.5)
cases.operator("L2Normalization", normal(4), eps=0.5)
cases.operator("L2Normalization", uniform(0, 0, 2, 3))
cases.operator("L2Normalization", normal(2, 3).astype("float16"))

for nsize in (1, 3, 7):
    cases.operator("LRN", normal(2, 4, 2, 2), nsize=nsize, alpha=0.5, beta=0.6, knorm=1.5)
cases.operator("LRN", normal(1, 6, 2, 2), nsize=5)
cases.operator("LRN", normal(2, 4, 2), nsize=3)
