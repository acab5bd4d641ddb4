from differential import Cases, given, integers, normal, uniform

cases = Cases()

for low, high in ((-1, 2), (0, 1.5), (-3, 1)):
    ends = given([low]), given([high])
    for dtype in ("int8", "uint8"):
        cases.operator("contrib.quantize", normal(3, 4), *ends, out_type=dtype, grad=False)
        cases.operator("contrib.dequantize", integers(0, 128, 3, 4).astype(dtype), *ends, grad=False)
for out_type in ("auto", "int8", "uint8"):
    for data in (normal(3, 4), uniform(1, 2, 5)):
        cases.operator("contrib.quantize_v2", data, out_type=out_type, grad=False)
    for low in (-1, 0):
        ends = {"min_calib_range": low, "max_calib_range": 2}
        cases.operator("contrib.quantize_v2", normal(3, 4), out_type=out_type, grad=False, **ends)
for dtype in ("int8", "uint8"):
    cases.operator("contrib.quantize_v2", integers(0, 9, 4).astype(dtype), out_type=dtype)
cases.operator("contrib.dequantize", normal(4), given([0]), given([1]), grad=False)
