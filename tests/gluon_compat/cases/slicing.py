from differential import Cases, integers, normal

cases = Cases()
cube, matrix, vector, images = normal(2, 3, 4), normal(3, 4), normal(4), normal(1, 2, 4, 5)

for dim in (0, 1, -1, 2):
    cases.operator("concat", matrix, matrix, dim=dim)
for axis in (0, 1, 2, -1, 3):
    cases.operator("stack", matrix, matrix, axis=axis)
for name in ("Concat", "stack"):
    cases.operator(name, matrix)
    cases.operator(name, matrix, normal(3, 1), normal(3, 2))
    cases.operator(name, vector, vector)
    cases.operator(name, matrix, normal(2, 4))
    cases.operator(name, matrix, matrix.astype("float64"))
cases.operator("_rnn_param_concat", vector, normal(2), dim=0)

for count, axis in ((2, 0), (3, 1), (2, -1), (1, 1), (2, 1), (2, 3)):
    for squeeze_axis in (False, True):
        cases.operator("split", cube, num_outputs=count, axis=axis, squeeze_axis=squeeze_axis)
cases.operator("SliceChannel", matrix, num_outputs=2)
cases.operator("SliceChannel", vector, num_outputs=4, axis=0, squeeze_axis=True)
for indices in ((0, 1, 3), (0, 1, 3, 4), (0, 2), (0, 3, 1), (0, 5), (0, 2, 2), (0,)):
    cases.operator("_split_v2", matrix, indices=indices)
cases.operator("_split_v2", matrix, indices=(0, 1, 2), axis=0, squeeze_axis=True)
cases.operator("_split_v2", matrix, indices=(0, 1), axis=0, squeeze_axis=True)
for sections in (2, 3, 4):
    cases.operator("_split_v2", matrix, indices=(), sections=sections)


@cases.each(parts=[1, 2, 3, (1,), (1, 3), (1, 2, 3), (), [1, 2], (1, 4), (-1,)], squeeze_axis=[False, True])
def split_v2(mx, random, parts, squeeze_axis):
    return mx.nd.split_v2(matrix.make(mx, random), parts, axis=1, squeeze_axis=squeeze_axis)


REGIONS = [
    {"begin": (0, 1), "end": (2, 3)},
    {"begin": 1, "end": 2},
    {"begin": (None, -3), "end": (-1, None)},
    {"begin": (0, 0), "end": (9, 9), "step": (2, None)},
    {"begin": (None, 3), "end": (None, 0), "step": (-1, -2)},
    {"begin": (0, 0, 0), "end": (1, 1, 1)},
    {"begin": (0, 0), "end": (1,)},
    {"begin": (0, 0), "end": (2, 2), "step": (1,)},
    {"begin": (0,), "end": (2,), "step": (0,)},
]
for region in REGIONS:
    cases.operator("slice", matrix, **region)
    cases.operator("_slice_assign_scalar", matrix, scalar=7, grad=False, **region)
for shape in ((2, 2), (3, 2)):
    for region in (REGIONS[0], REGIONS[4]):
        cases.operator("_slice_assign", matrix, normal(*shape), grad=False, **region)
for begin, end in ((0, 2), (1, None), (-3, -1), (0, 4), (0, 5), (2, 2), (3, 1), (-5, 2)):
    cases.operator("slice_axis", matrix, axis=-1, begin=begin, end=end)
cases.operator("slice_axis", cube, axis=1, begin=1, end=2)
cases.operator("slice_axis", cube, axis=3, begin=1, end=2)
for axes in ((), 0, (0, 2), (-1,), (3,)):
    cases.operator("slice_like", cube, normal(1, 2, 3), axes=axes)
for axes in ((), (0, 1), (-2,), (2,)):
    cases.operator("slice_like", cube, normal(1, 2), axes=axes)
cases.operator("slice_like", matrix, normal(4, 4))

for options in ({}, {"offset": (1, 2)}, {"center_crop": True}, {"offset": (3, 0)}):
    cases.operator("Crop", images, h_w=(2, 2), **options)
    cases.operator("Crop", images, normal(1, 1, 3, 2), **options)
cases.operator("Crop", images)
cases.operator("Crop", cube, h_w=(2, 2))

for mode in ("constant", "edge", "reflect"):
    cases.operator("pad", images, mode=mode, pad_width=(0, 0, 0, 0, 1, 2, 3, 0), constant_value=1.5)
    cases.operator("Pad", normal(1, 1, 2, 3, 2), mode=mode, pad_width=(0, 0, 0, 0, 1, 0, 0, 2, 1, 1))
    cases.operator("pad", normal(1, 1, 2, 2), mode=mode, pad_width=(0, 0, 0, 0, 2, 0, 0, 0))
    cases.operator("pad", images.astype("float64"), mode=mode, pad_width=(0, 0, 0, 0, 0, 0, 1, 0))
cases.operator("pad", images, mode="constant", pad_width=(0, 0, 1, 0, 0, 0, 0, 0))
cases.operator("pad", images, mode="constant", pad_width=(0, 0, 0, 0, 1, 1))
cases.operator("pad", images, mode="wrap", pad_width=(0, 0, 0, 0, 1, 1, 1, 1))
cases.operator("pad", matrix, mode="constant", pad_width=(0, 0, 1, 1))

for dtype in ("float16", "float64", "int32", "uint8"):
    data = integers(0, 9, 2, 4).astype(dtype)
    cases.operator("concat", data, data)
    cases.operator("stack", data, data)
    cases.operator("split", data, num_outputs=2)
    cases.operator("crop", data, begin=(None,), end=(None,), step=(-1,))
    cases.operator("slice_axis", data, axis=1, begin=1, end=3)
