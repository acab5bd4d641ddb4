from differential import Cases, given, normal, uniform

cases = Cases()

lengths = given([1, 4, 2]).constant()
for name in ("SequenceMask", "SequenceLast", "SequenceReverse"):
    survives = name != "SequenceLast"  # whose gradient without lengths crashes MXNet
    for shape in ((4, 3), (4, 3, 2), (4, 3, 2, 2)):
        cases.operator(name, normal(*shape), grad=survives)
        cases.operator(name, normal(*shape), lengths, use_sequence_length=True)
    for dtype in ("float16", "float64", "int32"):
        data = uniform(-9, 9, 4, 3, 2).astype(dtype)
        cases.operator(name, data, lengths.astype("int32"), use_sequence_length=True)
    cases.operator(name, normal(3, 4, 2), axis=1, grad=survives)
    cases.operator(name, normal(3, 4, 2), lengths, use_sequence_length=True, axis=1)
    cases.operator(name, normal(4, 3, 2), axis=2)
    cases.operator(name, normal(4))
    cases.operator(name, normal(4, 3, 2), lengths)
    cases.operator(name, normal(4, 3, 2), use_sequence_length=True)
    cases.operator(name, normal(4, 2, 2), lengths, use_sequence_length=True)
cases.operator(
    "SequenceMask", normal(4, 3), given([0, 1.5, 9]).constant(), use_sequence_length=True, value=-2
)
cases.operator("SequenceMask", normal(4, 3).astype("float16"), lengths, use_sequence_length=True, value=-1e9)
cases.operator("SequenceReverse", normal(4, 3), given([0, 3, 4]).constant(), use_sequence_length=True)

first = given([[1, 2, 2], [3, 0, 1], [0, 0, 0]]).constant()
last = given([[0, 2, 2], [1, -1, -1], [2, 0, -1]]).constant()
steps, sizes = given([6, 3, 4]).constant(), given([3, 1, 2]).constant()
for name in ("CTCLoss", "ctc_loss", "contrib.ctc_loss"):
    cases.operator(name, normal(6, 3, 4), first)
cases.operator("CTCLoss", normal(6, 3, 4), first.astype("int32"))
cases.operator("CTCLoss", normal(6, 3, 4), last, blank_label="last")
cases.operator(
    "CTCLoss", normal(6, 3, 4), last, sizes, blank_label="last", use_label_lengths=True, grad=False
)
cases.operator("CTCLoss", normal(6, 3, 4), first, steps, use_data_lengths=True, grad=False)
cases.operator(
    "CTCLoss",
    *(normal(6, 3, 4), last, given([6, 6, 6]).constant(), sizes),
    blank_label="last",
    use_data_lengths=True,
    use_label_lengths=True,
)
cases.operator("CTCLoss", normal(3, 3, 4), first, grad=False)
cases.operator("CTCLoss", normal(2, 3, 4), first)
cases.operator("CTCLoss", normal(6, 2, 4), first)
cases.operator("CTCLoss", normal(6, 3), first)


def rnn(mode, layers=1, bidirectional=False, dtype="float32", projection=None, extra=0, **attributes):
    rows, width = {"lstm": 12, "gru": 9}.get(mode, 3), projection or 3
    directions = 1 + bidirectional
    widths = [4] + [directions * width] * (layers - 1)
    size = directions * sum(rows * (inputs + width + 2) + 3 * (projection or 0) for inputs in widths)
    inputs = [normal(3, 2, 4), uniform(-0.6, 0.6, size + extra), normal(layers * directions, 2, width)]
    inputs += [normal(layers * directions, 2, 3)] * (mode == "lstm")
    if projection:
        attributes["projection_size"] = projection
    inputs = [item.astype(dtype) for item in inputs]
    settings = {"state_size": 3, "num_layers": layers, "bidirectional": bidirectional, "mode": mode}
    cases.operator("RNN", *inputs, **settings, **attributes)


for mode in ("rnn_relu", "rnn_tanh", "lstm", "gru"):
    for layers in (1, 3):
        for bidirectional in (False, True):
            rnn(mode, layers, bidirectional, state_outputs=True)
    rnn(mode)
    # MXNet's relu rounds to float32.
    rnn(mode, 2, True, "float64", state_outputs=True, looseness=1e5 if mode == "rnn_relu" else 1)
    rnn(mode, 2, p=0.5, train=False, grad=False)
    rnn(mode, extra=1)
for layers, bidirectional in ((1, False), (1, True), (2, False), (2, True)):
    rnn("lstm", layers, bidirectional, projection=2, state_outputs=True, train=False, grad=False)
rnn("gru", projection=2)
rnn("tree")
rnn("gru", p=1.5)
