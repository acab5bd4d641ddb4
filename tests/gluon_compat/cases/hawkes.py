from differential import Cases, given, integers, uniform

cases = Cases()

for dtype, marks_dtype in (("float32", "int32"), ("float64", "int32"), ("float32", "float32")):
    looseness = 1000 if dtype == "float64" else 1  # MXNet takes the logarithms in float32
    for state in (given([[0, 0, 0]] * 2), uniform(0, 2, 2, 3)):
        rates = uniform(0.5, 2, 2, 3), uniform(0.1, 0.9, 3), uniform(0.5, 2, 3)
        lags, marks = uniform(0.1, 1, 2, 5), integers(0, 3, 2, 5).astype(marks_dtype).constant()
        state, lags, length, end = (
            x.astype(dtype).constant() for x in (state, lags, given([5, 2]), given([6, 4]))
        )
        cases.operator(
            "contrib.hawkesll",
            *(x.astype(dtype) for x in rates),
            state,
            lags,
            marks,
            length,
            end,
            looseness=looseness,
        )
