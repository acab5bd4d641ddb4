from differential import Cases, given, head_gradients, integers, normal, uniform

cases = Cases()

for data, label, mode in (
    (normal(5, 3), integers(0, 3, 5), {}),
    (normal(2, 3, 4), integers(0, 4, 2, 3), {"preserve_shape": True}),
    (normal(2, 3, 4), integers(0, 3, 2, 4), {"multi_output": True}),
    (normal(4, 3), uniform(0, 1, 4, 3), {}),
):
    for normalization in ("null", "batch", "valid"):
        for ignoring in ({}, {"ignore_label": 1}, {"ignore_label": 1, "use_ignore": True}):
            cases.operator("SoftmaxOutput", data, label, normalization=normalization, **mode, **ignoring)
    cases.operator("SoftmaxOutput", data, label, grad_scale=2.5, **mode)
    cases.operator("SoftmaxOutput", data, label, smooth_alpha=0.25, **mode)
for shape in ((2, 4), (2, 2, 2), (2, 1, 2, 2), (2, 2)):
    cases.operator("SoftmaxOutput", normal(2, 3, 2, 2), integers(0, 3, *shape), multi_output=True)
cases.operator("SoftmaxOutput", normal(2, 3, 4), integers(0, 4, 2, 3), grad=False)
cases.operator("SoftmaxOutput", normal(2, 3, 4), uniform(0, 1, 2, 3, 4))
cases.operator("SoftmaxOutput", normal(3, 3), given([-1, 1, 7]))
cases.operator("SoftmaxOutput", normal(2, 3), given([-1, -1]), use_ignore=True, normalization="valid")
cases.operator("SoftmaxOutput", normal(2, 3), integers(0, 3, 3))
cases.operator("SoftmaxOutput", normal(2, 3), integers(0, 3, 2, 1))
cases.operator("SoftmaxOutput", normal(2, 3), integers(0, 3, 2).astype("int32"))
for dtype in ("float16", "float64"):
    cases.operator("SoftmaxOutput", normal(2, 3).astype(dtype), integers(0, 3, 2).astype(dtype))
cases.operator("SoftmaxOutput", normal(2, 3), integers(0, 3, 2), multi_output=True)
cases.operator("Softmax", normal(2, 3), integers(0, 3, 2))

for name in ("LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"):
    for shape, label in (((4,), (4,)), ((4, 1), (4,)), ((2, 3), (2, 3)), ((2, 3, 2), (2, 6)), ((2, 3), (2,))):
        cases.operator(name, normal(*shape), normal(*label))
    cases.operator(name, normal(2, 3).astype("float64"), normal(2, 3).astype("float64"), grad_scale=1.5)
    cases.operator(name, normal(2, 3), normal(3, 2))
cases.operator("MAERegressionOutput", given([1, 2, 3]), given([0, 2, 4]))

for use_linear in (False, True):
    scores, classes = normal(4, 3), integers(0, 3, 4)
    cases.operator("SVMOutput", scores, classes, use_linear=use_linear)
    cases.operator(
        "SVMOutput", scores, classes, use_linear=use_linear, margin=0.5, regularization_coefficient=3
    )
cases.operator("SVMOutput", normal(4, 3), integers(0, 3, 3))

for normalization in ("null", "batch", "valid"):
    cases.operator("MakeLoss", normal(4, 3), normalization=normalization)
    cases.operator("MakeLoss", normal(2, 3, 4), normalization=normalization)
    cases.operator("MakeLoss", normal(5), normalization=normalization, grad_scale=3, valid_thresh=9)
cases.operator("MakeLoss", normal(2, 3).astype("float64"), normalization="valid", valid_thresh=-0.5)


@cases.each({}, {"sparseness_target": 0.3, "penalty": 0.5, "momentum": 0.25})
def IdentityAttachKLSparseReg(mx, random, **attributes):
    node = mx.sym.IdentityAttachKLSparseReg(mx.sym.var("x"), name="op", **attributes)
    executor = node.simple_bind(mx.cpu(), x=(4, 3))
    outputs = executor.forward(is_train=True, x=random.rand(4, 3))
    executor.backward(head_gradients(mx, random, outputs))
    return outputs, executor.grad_arrays, executor.aux_dict


@cases.each(
    {"subject": "SoftmaxOutput"},
    {"subject": "SoftmaxOutput", "multi_output": True},
    {"subject": "LinearRegressionOutput"},
    {"subject": "SVMOutput"},
    shape=[(2, 1), (2, 3), (2, 3, 4, 5)],
)
def inferred_label(mx, random, subject, shape, **attributes):
    node = getattr(mx.sym, subject)(mx.sym.var("x"), name="op", **attributes)
    return node.list_arguments(), node.infer_shape(x=shape)
