"""The cells of `mx.rnn`, and its sentences."""

import random as python_random
import tempfile

from differential import Cases

cases = Cases()


def stack(rnn, *cells):
    stacked = rnn.SequentialRNNCell()
    for cell in cells:
        stacked.add(cell)
    return stacked


CELLS = {
    "RNNCell": lambda rnn: rnn.RNNCell(2, "relu"),
    "LSTMCell": lambda rnn: rnn.LSTMCell(2),
    "GRUCell": lambda rnn: rnn.GRUCell(2),
    "FusedRNNCell": lambda rnn: rnn.FusedRNNCell(2, get_next_state=True),
    "BidirectionalCell": lambda rnn: rnn.BidirectionalCell(rnn.GRUCell(2, "l_"), rnn.RNNCell(2, prefix="r_")),
    "ResidualCell": lambda rnn: rnn.ResidualCell(rnn.GRUCell(2)),
    "ZoneoutCell": lambda rnn: rnn.ZoneoutCell(rnn.RNNCell(2), 0.5, 0.5),
    "SequentialRNNCell": lambda rnn: stack(
        rnn, rnn.FusedRNNCell(2, mode="rnn_tanh"), rnn.DropoutCell(0.5), rnn.ResidualCell(rnn.RNNCell(2))
    ),
}


def run(mx, random, cell, shape, merge=True, layout="NTC", as_list=False):
    with mx.name.NameManager():
        data = mx.sym.var("data")
        steps = list(data.split(num_outputs=3, axis=layout.find("T"), squeeze_axis=True)) if as_list else data
        outputs, states = cell.unroll(3, steps, layout=layout, merge_outputs=merge)
    flat = [one for item in (outputs, *states) for one in (item if isinstance(item, list) else [item])]
    graph = mx.sym.Group(flat)
    executor = graph.simple_bind(mx.cpu(), data=shape)
    for array in executor.arg_arrays:
        array[:] = random.uniform(-1, 1, array.shape)
    names = [name for name in graph.list_outputs() if name.startswith(("lstm", "gru", "rnn", "bi", "Conv"))]
    return graph.list_arguments(), names, isinstance(outputs, list), cell.state_info, executor.forward()


@cases.each(
    {"merge": None},
    {"merge": True, "layout": "TNC"},
    {"merge": False},
    {"merge": None, "as_list": True},
    {"merge": True, "as_list": True},
    subject=list(CELLS),
)
def cell__unroll(mx, random, subject, **settings):
    return run(mx, random, CELLS[subject](mx.rnn), (3, 3, 2), **settings)


@cases.each(
    {}, {"i2h_stride": (2, 2), "h2h_dilate": (2, 1)}, subject=["ConvRNNCell", "ConvLSTMCell", "ConvGRUCell"]
)
def cell__convolutional(mx, random, subject, **settings):
    return run(mx, random, getattr(mx.rnn, subject)((1, 1, 3, 3), 2, **settings), (1, 3, 1, 3, 3))


@cases.each(mode=["lstm", "gru", "rnn_relu"], bidirectional=[False, True])
def FusedRNNCell__weights(mx, random, mode, bidirectional):
    cell = mx.rnn.FusedRNNCell(2, 2, mode, bidirectional, dropout=0.5)
    graph = cell.unroll(2, mx.sym.var("data"))[0]
    size = graph.infer_shape(data=(1, 2, 1))[0][1]
    args = {f"{mode}_parameters": mx.nd.arange(size[0]), "other": mx.nd.ones(1)}
    with tempfile.TemporaryDirectory() as folder:
        mx.rnn.do_rnn_checkpoint(cell, f"{folder}/m")(0, graph, args, {})
        loaded = [
            mx.rnn.load_rnn_checkpoint(cells, f"{folder}/m", 1)[1] for cells in ([], cell, cell.unfuse())
        ]
    return [dict(sorted(table.items())) for table in loaded], run(mx, random, cell.unfuse(), (1, 3, 1))


@cases.each(subject=["LSTMCell", "FusedRNNCell", "ZoneoutCell"])
def cell__begin_state(mx, random, subject):
    states = CELLS[subject](mx.rnn).begin_state(mx.sym.var)
    return [(state.name, sorted(state.list_attr().items())) for state in states]


@cases.each(subject=["LSTMCell", "FusedRNNCell"])
def cell__initial_weights(mx, random, subject):
    cell = getattr(mx.rnn, subject)(2, forget_bias=3.0)
    module = mx.mod.Module(cell.unroll(2, mx.sym.var("data"), merge_outputs=True)[0], label_names=None)
    module.bind([("data", (1, 2, 1))])
    module.init_params(mx.init.One())
    return dict(sorted(module.get_params()[0].items()))


@cases.each()
def RNNParams(mx, random):
    params = mx.rnn.RNNParams("shared_")
    cell = stack(mx.rnn, mx.rnn.GRUCell(2, "a_", params), mx.rnn.GRUCell(2, "b_", params))
    return run(mx, random, cell, (1, 3, 2))


MISUSES = {
    "fused_step": lambda rnn, x: rnn.FusedRNNCell(2)(x, []),
    "length": lambda rnn, x: rnn.RNNCell(2).unroll(3, [x]),
    "modified": lambda rnn, x: rnn.ResidualCell(rnn.RNNCell(2)).base_cell.begin_state(),
    "fused_zoneout": lambda rnn, x: rnn.ZoneoutCell(rnn.FusedRNNCell(2)),
    "even_kernel": lambda rnn, x: rnn.ConvRNNCell((1, 1, 3, 3), 2, (2, 2)),
}


@cases.each(misuse=list(MISUSES))
def BaseRNNCell__misuse(mx, random, misuse):
    MISUSES[misuse](mx.rnn, mx.sym.var("x"))


@cases.each({}, {"invalid_label": 1}, {"start_label": 3, "invalid_key": "b"}, {"vocab": {"a": 1}})
def encode_sentences(mx, random, **settings):
    return mx.rnn.encode_sentences(["ab", "bca"], **settings)


@cases.each({}, {"layout": "TN", "dtype": "int32"}, {"buckets": [3, 2, 0]}, {"layout": "T"})
def BucketSentenceIter(mx, random, **settings):
    python_random.seed(0)
    data = mx.rnn.BucketSentenceIter(
        [list(random.randint(0, 9, 1 + at % 4)) for at in range(11)], 3, **settings
    )
    batches = [(one.data, one.label, one.bucket_key, repr(one.provide_label), one.pad) for one in data]
    return batches, data.default_bucket_key, repr(data.provide_data)
