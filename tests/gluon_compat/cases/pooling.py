"""Pooling and resizing."""

from differential import Cases, integers, normal, uniform

cases = Cases()

WINDOWS = [
    ((2, 2, 6), {"kernel": 3}),
    ((1, 2, 3), {"kernel": 2, "stride": 2, "pad": 1}),
    ((1, 2, 5, 6), {"kernel": (2, 3), "stride": (2, 2)}),
    ((1, 2, 6, 5), {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)}),
    ((1, 1, 4, 4), {"kernel": (3, 3), "stride": (2, 2), "pad": (2, 2)}),
    ((1, 1, 2, 5), {"kernel": (3, 3), "stride": (2, 3), "pad": (1, 0)}),
    ((1, 1, 3, 4, 5), {"kernel": (2, 2, 3), "stride": (2, 1, 3), "pad": (0, 1, 1)}),
]
KINDS = [
    {"pool_type": "max"},
    {"pool_type": "avg"},
    {"pool_type": "avg", "count_include_pad": False},
    {"pool_type": "sum"},
    {"pool_type": "lp", "p_value": 2},
]
for kind in KINDS:
    for shape, window in WINDOWS:
        for convention in ("valid", "full"):
            # In 3-D, MXNet divides by zero for a window of nothing but padding.
            if len(shape) == 5 and convention == "full" and "count_include_pad" in kind:
                continue
            cases.operator("Pooling", normal(*shape), pooling_convention=convention, **window, **kind)
    for layout in ("NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"):
        data, rank = normal(*(2, 2, 3, 2, 2)[: len(layout)]), len(layout) - 2
        cases.operator("Pooling", data, global_pool=True, layout=layout, **kind)
        cases.operator("Pooling", data, kernel=(2,) * rank, layout=layout, **kind)
    for dtype in ("float16", "float64"):
        cases.operator("Pooling", normal(1, 2, 4, 4).astype(dtype), kernel=(2, 2), stride=(2, 2), **kind)
    cases.operator(
        "Pooling", normal(1, 2, 3, 3), global_pool=True, kernel=(7, 7), pad=(1, 1), stride=(2, 2), **kind
    )
for p_value in (1, 3, 4, None):
    cases.operator("Pooling", normal(1, 2, 3, 3), kernel=(2, 2), pool_type="lp", p_value=p_value)
for shape in ((1, 2, 6), (1, 2, 4, 4), (1, 1, 2, 2, 4)):
    ties, rank = integers(0, 2, *shape), len(shape) - 2
    cases.operator("Pooling", ties, kernel=(2,) * rank)
    cases.operator("Pooling", ties, global_pool=True)
cases.operator("Pooling", normal(1, 2, 7), kernel=3, pad=1, pooling_convention="same")
cases.operator("Pooling", normal(1, 2, 5, 5), kernel=(2, 2), stride=(2, 2), pooling_convention="same")
for convention in ("valid", "full"):
    cases.operator("Pooling", normal(1, 1, 2, 2), kernel=(3, 3), stride=(2, 2), pooling_convention=convention)
cases.operator("Pooling", normal(1, 1, 4, 4), kernel=(2,))
cases.operator("Pooling", normal(1, 1, 4, 4))
cases.operator("Pooling", normal(4, 4), global_pool=True)

for pool_type in ("max", "avg", "sum"):
    for shape, window in WINDOWS[2:4]:
        for convention in ("valid", "full"):
            cases.operator(
                "Pooling_v1", normal(*shape), pool_type=pool_type, pooling_convention=convention, **window
            )
    cases.operator("Pooling_v1", normal(1, 2, 3, 3), pool_type=pool_type, global_pool=True)
cases.operator("Pooling_v1", uniform(-2, -1, 1, 1, 3, 3), kernel=(2, 2), pad=(1, 1))

cases.operator("contrib.AdaptiveAvgPooling2D", normal(2, 2, 5, 4))
for size in (1, 2, (3, 2), (7, 5)):
    cases.operator("contrib.AdaptiveAvgPooling2D", normal(1, 2, 5, 4), output_size=size)
cases.operator("contrib.AdaptiveAvgPooling2D", normal(1, 2, 5, 4).astype("float64"), output_size=3)
cases.operator("contrib.AdaptiveAvgPooling2D", normal(2, 5, 4), output_size=2)

for scale in (1, 2, 3):
    size = 2 * scale - scale % 2
    cases.operator("UpSampling", normal(1, 2, 2, 3), scale=scale, sample_type="nearest")
    bilinear = {"scale": scale, "sample_type": "bilinear", "num_filter": 2, "num_args": 2}
    cases.operator("UpSampling", normal(1, 2, 2, 3), normal(2, 1, size, size), **bilinear)
for mode in ("concat", "sum"):
    for second in (normal(1, 2, 1, 1), normal(1, 1, 2, 2), normal(1, 2, 3, 3)):
        cases.operator(
            "UpSampling", normal(1, 2, 2, 2), second, scale=2, sample_type="nearest", multi_input_mode=mode
        )
cases.operator("UpSampling", normal(1, 1, 2, 2).astype("float64"), scale=2, sample_type="nearest")
cases.operator("UpSampling", normal(1, 2, 2), scale=2, sample_type="nearest")
cases.operator("UpSampling", normal(1, 1, 2, 2), scale=0, sample_type="nearest")

RESIZE = "contrib.BilinearResize2D"
for align in (True, False):
    for height, width in ((6, 7), (2, 3), (4, 5), (1, 3), (1, 1)):
        cases.operator(RESIZE, normal(1, 2, 4, 5), height=height, width=width, align_corners=align)
for mode in ("size", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"):
    cases.operator(RESIZE, normal(1, 1, 4, 5), mode=mode, scale_height=1.5, scale_width=2)
cases.operator(RESIZE, normal(1, 1, 10, 10), scale_height=0.7, scale_width=0.9)
cases.operator(RESIZE, normal(1, 1, 4, 5), normal(1, 1, 3, 6), mode="like")
cases.operator(RESIZE, normal(1, 1, 4, 5), scale_height=2)
cases.operator(RESIZE, normal(1, 1, 3, 3).astype("float64"), height=5, width=5)
cases.operator(RESIZE, normal(1, 4, 5), height=2, width=2)
