from differential import Cases, normal

cases = Cases()


def add(name, shape, kernel, num_filter=4, dtype="float32", **attributes):
    groups, channels = attributes.get("num_group", 1), shape[1]
    transposed = name == "Deconvolution"
    sides = (channels, num_filter // groups) if transposed else (num_filter, channels // groups)
    shapes = [shape, sides + kernel] + ([] if attributes.get("no_bias", transposed) else [(num_filter,)])
    inputs = [normal(*shape).astype(dtype) for shape in shapes]
    cases.operator(name, *inputs, kernel=kernel, num_filter=num_filter, **attributes)


for name in ("Convolution", "Deconvolution"):
    add(name, (2, 2, 6), (3,))
    add(name, (2, 2, 6), (3,), stride=2, pad=1, dilate=2, layout="NCW")
    add(name, (2, 2, 4, 3), (3, 2), no_bias=False)
    add(
        name, (2, 2, 4, 3), (3, 2), no_bias=True, layout="NCHW", cudnn_tune="off", cudnn_off=True, workspace=9
    )
    add(name, (1, 2, 5, 4), (2, 2), stride=(2, 1), pad=(1, 0), dilate=(1, 2))
    add(name, (1, 4, 3, 3), (2, 2), num_group=2)
    add(name, (1, 4, 3, 3), (3, 3), num_group=4, pad=(1, 1))
    add(name, (1, 2, 3, 3), (1, 1), stride=(2, 2))
    add(name, (1, 2, 3, 3), (2, 2), dtype="float64")
    add(name, (1, 2, 3, 3), (2, 2), num_group=3)
    add(name, (1, 2, 3, 3), (2, 2), stride=(0, 1))
    add(name, (1, 2, 3, 3), (2, 2), stride=(1,))
    add(name, (1, 2, 3), (2, 2))
    add(name, (1, 2, 3, 3, 3), (2, 1, 2), stride=(1, 2, 1), pad=(1, 0, 0), num_filter=2)
    cases.operator(name, normal(1, 2, 4), normal(2, 2, 2), kernel=(3,), num_filter=2, no_bias=True)
    cases.operator(
        name, normal(1, 2, 4), normal(2, 2, 3), normal(1), kernel=(3,), num_filter=2, no_bias=False
    )
add("Convolution", (1, 2, 3, 3), (2, 2), pad=(3, 2))
add("Convolution", (1, 2, 3, 3), (4, 4))
add("Convolution_v1", (2, 2, 4, 3), (3, 2))
add(
    "Convolution_v1",
    (1, 4, 5, 4),
    (2, 2),
    stride=(2, 1),
    pad=(1, 0),
    dilate=(1, 2),
    num_group=2,
    no_bias=True,
)
add("Deconvolution", (1, 2, 3), (3,), stride=(3,), adj=(2,))
add("Deconvolution", (1, 2, 3, 3), (3, 3), stride=(2, 2), pad=(1, 1), adj=(1, 0))
add("Deconvolution", (1, 2, 3), (3,), adj=(1,))
for target in ((6, 7), (5, 4), (0, 0), (8, 8)):  # in float32, MXNet fails on every target
    add(
        "Deconvolution", (1, 2, 3, 3), (3, 3), stride=(2, 2), pad=(1, 1), target_shape=target, dtype="float64"
    )


@cases.each(subject=["Convolution", "Deconvolution"], layout=["NCW", "NHWC", "NDHWC"], groups=[1, 2])
def inferred_shapes(mx, random, subject, layout, groups):
    kernel = (3, 2, 1)[: len(layout) - 2]
    settings = {"kernel": kernel, "num_filter": 6, "num_group": groups, "layout": layout, "no_bias": False}
    node = getattr(mx.sym, subject)(mx.sym.var("x"), name="op", **settings)
    return node.list_arguments(), node.infer_shape(x=(2, 4, 6, 8, 10)[: len(layout)])


for shape, columns, window in (
    ((1, 2, 3, 4), (1, 8, 6), {"kernel": (2, 2)}),
    ((1, 2, 4, 5), (1, 12, 6), {"kernel": (3, 2), "stride": (2, 1), "pad": (1, 0), "dilate": (1, 2)}),
):
    cases.operator("im2col", normal(*shape), **window)
    cases.operator("col2im", normal(*columns), output_size=shape[2:], **window)
cases.operator("im2col", normal(1, 1, 3, 3).astype("float64"), kernel=(2, 2))
cases.operator("col2im", normal(1, 4, 5), output_size=(3, 3), kernel=(2, 2))
cases.operator("col2im", normal(1, 5, 4), output_size=(3, 3), kernel=(2, 2))
