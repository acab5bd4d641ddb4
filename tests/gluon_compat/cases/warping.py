from differential import Cases, head_gradients, integers, normal, uniform

cases = Cases()

for dtype in ("float32", "float64"):
    image = normal(2, 2, 3, 4).astype(dtype)
    cases.operator("BilinearSampler", image, uniform(-1.5, 1.5, 2, 2, 2, 3).astype(dtype))
    affine = {"transform_type": "affine", "sampler_type": "bilinear"}
    cases.operator(
        "SpatialTransformer", image, uniform(-0.7, 0.7, 2, 6).astype(dtype), target_shape=(3, 2), **affine
    )
cases.operator("BilinearSampler", normal(2, 2, 3, 4), normal(2, 3, 2, 3))
cases.operator("BilinearSampler", normal(2, 2, 3, 4), normal(1, 2, 2, 3))
cases.operator("GridGenerator", normal(2, 6), transform_type="affine", target_shape=(2, 3))
cases.operator("GridGenerator", normal(2, 2, 3, 4), transform_type="warp")
cases.operator("GridGenerator", normal(2, 6), transform_type="affine")
cases.operator("GridGenerator", normal(2, 5), transform_type="affine", target_shape=(2, 3))

for is_multiply in (True, False):
    for settings in (
        {},
        {"kernel_size": 3, "pad_size": 1, "stride1": 2},
        {"max_displacement": 3, "stride2": 2, "pad_size": 2},
    ):
        cases.operator(
            "Correlation", normal(2, 2, 4, 5), normal(2, 2, 4, 5), is_multiply=is_multiply, **settings
        )
cases.operator("Correlation", integers(0, 2, 1, 2, 4, 4), integers(0, 2, 1, 2, 4, 4), is_multiply=False)
cases.operator("Correlation", normal(1, 2, 4, 4), normal(1, 2, 4, 4), kernel_size=2)
cases.operator("Correlation", normal(1, 2, 4, 4), normal(1, 2, 4, 4), max_displacement=2)

for size, groups, deformable_groups, settings in (
    ((3, 3), 1, 1, {}),
    ((3, 2), 2, 1, {"stride": (2, 3), "pad": (1, 1)}),
    ((2, 5), 1, 2, {"dilate": (2, 1), "pad": (0, 1), "no_bias": True}),
    ((2, 2), 1, 1, {}),  # offsets of the wrong size
):
    settings |= {
        "kernel": (2, 3),
        "num_filter": 2,
        "num_group": groups,
        "num_deformable_group": deformable_groups,
    }
    weights = [normal(2, 4 // groups, 2, 3)] + [normal(2)] * ("no_bias" not in settings)
    image, mask = normal(1, 4, 4, 5), uniform(0, 2, 1, 6 * deformable_groups, *size)
    for offset in (
        normal(1, 12 * deformable_groups, *size),
        integers(-1, 2, 1, 12 * deformable_groups, *size),
    ):
        cases.operator("contrib.DeformableConvolution", image, offset, *weights, **settings)
        cases.operator(
            "contrib.ModulatedDeformableConvolution", image, offset, mask, *weights, grad=False, **settings
        )


@cases.each(
    {"kernel_size": 2, "padding": 1, "strides": 2, "activation": "relu"},
    {"kernel_size": (1, 2), "dilation": 2, "groups": 2, "use_bias": False, "offset_use_bias": False},
    {"in_channels": 2, "num_deformable_group": 2},
    subject=("DeformableConvolution", "ModulatedDeformableConvolution"),
    hybridize=(False, True),
)
def layer(mx, random, subject, hybridize, **settings):
    net = getattr(mx.gluon.contrib.cnn, subject)(2, prefix="net_", **settings)
    described = repr(net)
    net.initialize()
    net.hybridize(hybridize)
    x = normal(1, 2, 3, 4).make(mx, random)
    net(x)
    parameters = net.collect_params()
    for parameter in parameters.values():
        parameter.set_data(uniform(-0.5, 0.5, *parameter.shape).make(mx, random))
    with mx.autograd.record():
        y = net(x)
    if subject == "DeformableConvolution":  # the other has no backward on MXNet's CPU
        y.backward(*head_gradients(mx, random, [y]))
    return [described, repr(net), net._alias(), y, {name: p.grad() for name, p in parameters.items()}]
