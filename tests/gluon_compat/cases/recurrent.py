import importlib

from differential import Cases, head_gradients

cases = Cases()


def leaves(nested):
    return (
        [leaf for item in nested for leaf in leaves(item)] if isinstance(nested, (list, tuple)) else [nested]
    )


def draw(mx, random, *shape, dtype="float32"):
    return mx.nd.array(random.uniform(-0.8, 0.8, shape), dtype=dtype)


def exercise(mx, random, block, inputs, call=None, train=True):
    """Results and gradients with seeded weights, whose shapes a first call settles."""
    call = call or block
    block.initialize()
    call(*inputs)
    parameters = block.collect_params()
    for parameter in parameters.values():
        parameter.set_data(draw(mx, random, *parameter.shape, dtype=parameter.dtype))
    for array in leaves(inputs):
        array.attach_grad()
    with mx.autograd.record(train):
        results = call(*inputs)
        outputs = leaves(results)
        loss = sum(
            (output * weight).sum() for output, weight in zip(outputs, head_gradients(mx, random, outputs))
        )
    loss.backward()
    return {
        "results": results,
        "inputs": [array.grad for array in leaves(inputs)],
        # A weighted sum of each gradient keeps the recording small.
        "weights": [
            (name, item.shape, (item.grad() * draw(mx, random, *item.shape, dtype=item.dtype).abs()).sum(0))
            for name, item in parameters.items()
        ],
    }


def around(mx, inner, function, hybridize):
    class Outer(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, *inputs):
            return function(F, *inputs)

    outer = Outer(prefix="outer_")
    outer.inner = inner
    outer.hybridize(hybridize)
    return outer


LAYERS = [
    {"subject": "RNN"},
    {"subject": "RNN", "activation": "tanh", "num_layers": 2, "layout": "NTC"},
    {"subject": "LSTM", "input_size": 3},
    {"subject": "LSTM", "num_layers": 2, "bidirectional": True, "layout": "NTC"},
    {"subject": "LSTM", "dtype": "float64"},
    {"subject": "GRU", "bidirectional": True},
    {"subject": "GRU", "num_layers": 2, "layout": "NTC"},
]


@cases.each(*LAYERS, way=["plain", "hybrid", "inside"], with_states=[False, True])
def layer(mx, random, subject, way, with_states, **options):
    block = getattr(mx.gluon.rnn, subject)(2, prefix="layer_", **options)
    dtype = options.get("dtype", "float32")
    inputs = [draw(mx, random, 3, 3, 3, dtype=dtype)]
    if with_states:
        inputs.append([draw(mx, random, *info["shape"], dtype=dtype) for info in block.state_info(3)])
    block.hybridize(way == "hybrid")
    if way == "inside":
        return exercise(mx, random, around(mx, block, lambda F, *inputs: block(*inputs), True), inputs)
    return exercise(mx, random, block, inputs), repr(block)


@cases.each(*LAYERS, {"subject": "LSTM", "projection_size": 1, "num_layers": 2, "dropout": 0.5})
def layer__description(mx, random, subject, **options):
    with mx.name.NameManager():
        block = getattr(mx.gluon.rnn, subject)(2, **options)
    shapes = {name: item.shape for name, item in block.collect_params().items()}
    states = block.begin_state(3), block.begin_state(batch_size=1, func=mx.nd.ones, ctx=mx.cpu(1))
    names = [state.name for state in block.begin_state(3, func=mx.sym.zeros)]
    return (
        repr(block),
        shapes,
        list(block._collect_params_with_prefix("net")),
        block.state_info(3),
        states,
        names,
    )


@cases.each(*LAYERS[:4], {"subject": "GRU", "num_layers": 2, "dropout": 0.5})
def layer__unfused(mx, random, subject, **options):
    stack = getattr(mx.gluon.rnn, subject)(2, prefix="layer_", **options)._unfuse()
    return repr(stack), list(stack.collect_params())


@cases.each(bidirectional=[False, True], hybridize=[False, True])
def LSTM__projection(mx, random, bidirectional, hybridize):
    block = mx.gluon.rnn.LSTM(
        3, 2, projection_size=2, bidirectional=bidirectional, input_size=4, prefix="lstm_"
    )
    block.initialize()
    block.hybridize(hybridize)
    for parameter in block.collect_params().values():
        parameter.set_data(draw(mx, random, *parameter.shape))
    return block(draw(mx, random, 3, 2, 4), block.begin_state(2))


@cases.each(fault=["layout", "state", "width", "rank", "activation", "none: a bare state"])
def RNN__misuse(mx, random, fault):
    options = {"layout": {"layout": "NCT"}, "activation": {"activation": "sigmoid"}}.get(fault, {})
    block = mx.gluon.rnn.RNN(2, input_size=3, **options)
    block.initialize(mx.init.One())
    shape = {"width": (3, 2, 4), "rank": (3, 2)}.get(fault, (3, 2, 3))
    return block(mx.nd.ones(shape), mx.nd.ones((1, 3 if fault == "state" else 2, 2)))


def make_cell(mx, subject, variant=""):
    rnn, contrib = mx.gluon.rnn, mx.gluon.contrib.rnn

    def stack(*cells):
        result = getattr(rnn, subject)()
        for cell in cells:
            result.add(cell)
        return result

    makers = {
        "RNNCell": lambda: rnn.RNNCell(2, variant or "tanh"),
        "LSTMCell": lambda: rnn.LSTMCell(
            2, activation=variant or "tanh", recurrent_activation=variant or "sigmoid"
        ),
        "GRUCell": lambda: rnn.GRUCell(2, input_size=2),
        "LSTMPCell": lambda: contrib.LSTMPCell(3, 2),
        "DropoutCell": lambda: rnn.DropoutCell(0.5),
        "ResidualCell": lambda: rnn.ResidualCell(rnn.GRUCell(2)),
        "ZoneoutCell": lambda: rnn.ZoneoutCell(rnn.LSTMCell(2), 0.3, 0.4),
        "VariationalDropoutCell": lambda: contrib.VariationalDropoutCell(
            rnn.RNNCell(2), 0.1, 0.2 * bool(variant), 0.3
        ),
        "BidirectionalCell": lambda: rnn.BidirectionalCell(rnn.LSTMCell(2), rnn.GRUCell(1)),
        "SequentialRNNCell": lambda: stack(rnn.LSTMCell(2), rnn.DropoutCell(0.5), rnn.RNNCell(1)),
        "HybridSequentialRNNCell": lambda: stack(rnn.RNNCell(2), rnn.ResidualCell(rnn.LSTMCell(2))),
    }
    with mx.name.NameManager():
        return makers[subject]()


# These are compared in predict mode.
RANDOM = (
    "DropoutCell",
    "ZoneoutCell",
    "VariationalDropoutCell",
    "SequentialRNNCell",
)
CELLS = [
    {"subject": subject}
    for subject in (
        *("RNNCell", "LSTMCell", "GRUCell", "LSTMPCell", "ResidualCell", "BidirectionalCell", *RANDOM),
        "HybridSequentialRNNCell",
    )
]
VARIANTS = [
    {"subject": "RNNCell", "variant": "relu"},
    {"subject": "RNNCell", "variant": "softrelu"},
    {"subject": "LSTMCell", "variant": "softsign"},
    {"subject": "VariationalDropoutCell", "variant": "states"},
]


@cases.each(*CELLS, *VARIANTS)
def cell__description(mx, random, subject, variant=""):
    cell = make_cell(mx, subject, variant)
    shapes = {name: item.shape for name, item in cell.collect_params().items()}
    names = [state.name for state in cell.begin_state(func=mx.sym.zeros, batch_size=2)]
    states = cell.begin_state(batch_size=2, func=mx.nd.ones, dtype="float64")
    return (
        repr(cell),
        cell.prefix,
        shapes,
        list(cell._collect_params_with_prefix()),
        cell.state_info(2),
        names,
        states,
    )


@cases.each(*CELLS, *VARIANTS, hybridize=[False, True])
def cell__step(mx, random, subject, hybridize, variant=""):
    cell = make_cell(mx, subject, variant)
    cell.hybridize(hybridize)
    states = [draw(mx, random, *info["shape"]) for info in cell.state_info(2)]

    def step(*inputs):
        cell.reset()
        return cell(*inputs)

    return exercise(mx, random, cell, [draw(mx, random, 2, 2), states], step, subject not in RANDOM)


FORMS = [
    {"layout": "NTC", "merge": None},
    {"layout": "NTC", "merge": True, "hybridize": True},
    {"layout": "TNC", "merge": True, "with_states": True},
    {"layout": "TNC", "merge": False, "hybridize": True},
    {"layout": "NTC", "merge": True, "listed": True},
    {"layout": "NTC", "merge": None, "padded": True, "with_states": True},
    {"layout": "TNC", "merge": False, "padded": True, "listed": True},
    {"layout": "NTC", "merge": True, "padded": True, "hybridize": True},
    {"layout": "NTC", "merge": False, "length": 1},
]


UNROLLINGS = [cell | form for cell in CELLS for form in FORMS] + [cell | FORMS[1] for cell in VARIANTS]
UNROLLINGS.remove({"subject": "BidirectionalCell"} | FORMS[5])  # MXNet mixes up the layouts there


@cases.each(*UNROLLINGS)
def cell__unroll(mx, random, subject, layout, merge, length=3, variant="", **flags):
    cell = make_cell(mx, subject, variant)
    data = draw(mx, random, *((2, length, 2) if layout == "NTC" else (length, 2, 2)))
    inputs = [[draw(mx, random, 2, 2) for _ in range(length)] if flags.get("listed") else data]
    if flags.get("with_states"):
        inputs.append([draw(mx, random, *info["shape"]) for info in cell.state_info(2)])

    def unroll(F, data, states=None):
        lengths = F.arange(2, 4) if flags.get("padded") else None
        return cell.unroll(length, data, states, layout, merge, lengths)

    if subject == "SequentialRNNCell":  # which cannot be inside a HybridBlock
        return exercise(mx, random, cell, inputs, lambda *inputs: unroll(mx.nd, *inputs), train=False)
    outer = around(mx, cell, unroll, flags.get("hybridize", False))
    return exercise(mx, random, outer, inputs, train=subject not in RANDOM)


@cases.each(*CELLS)
def cell__symbols(mx, random, subject):
    with mx.name.NameManager():
        outputs, _ = make_cell(mx, subject).unroll(2, [mx.sym.var("a"), mx.sym.var("b")], merge_outputs=False)
    outputs = mx.sym.Group(list(outputs))
    names = None if subject == "VariationalDropoutCell" else outputs.list_outputs()  # those are only numbered
    return names, sorted(outputs.list_arguments()), outputs.infer_shape(a=(5, 2), b=(5, 2))[1]


@cases.each(batch=[1, 4])
def RecurrentCell__states_of_unknown_batch(mx, random, batch):
    cell = make_cell(mx, "HybridSequentialRNNCell")

    def unroll(F, data):
        return cell.unroll(2, data, cell.begin_state(func=F.ones, batch_size=0), merge_outputs=True)

    return exercise(mx, random, around(mx, cell, unroll, True), [draw(mx, random, batch, 2, 3)])


@cases.each(subject=["RecurrentCell", "HybridRecurrentCell", "ModifierCell"])
def subclass(mx, random, subject):
    class Sum(getattr(mx.gluon.rnn, subject)):
        def state_info(self, batch_size=0):
            return [{"shape": (batch_size, 2)}]

        def hybrid_forward(self, F, inputs, states):
            return inputs * self._counter, [states[0] + inputs]

        if subject == "RecurrentCell":

            def forward(self, inputs, states):
                return self.hybrid_forward(mx.nd, inputs, states)

    cell = Sum(mx.gluon.rnn.RNNCell(2)) if subject == "ModifierCell" else Sum()
    return cell.unroll(3, draw(mx, random, 2, 3, 2))


@cases.each(fault=["length", "steps", "group", "modified", "twice", "zoneout", "index"])
def RecurrentCell__misuse(mx, random, fault):
    rnn, cell = mx.gluon.rnn, mx.gluon.rnn.GRUCell(2)
    cell.initialize()
    return {
        "length": lambda: cell.unroll(2, mx.nd.ones((2, 3, 2))),
        "steps": lambda: cell.unroll(2, [mx.nd.ones((2, 2))]),
        "group": lambda: cell.unroll(2, mx.sym.Group([mx.sym.var("a"), mx.sym.var("b")])),
        "modified": lambda: rnn.ResidualCell(cell).base_cell.begin_state(2),
        "twice": lambda: [rnn.ResidualCell(cell), rnn.ZoneoutCell(cell)],
        "zoneout": lambda: rnn.ZoneoutCell(rnn.BidirectionalCell(cell, cell)),
        "index": lambda: rnn.SequentialRNNCell()[0],
    }[fault]()


CONVOLUTIONAL = [
    {"subject": f"Conv{rank}D{kind}Cell", "rank": rank}
    for rank in (1, 2, 3)
    for kind in ("RNN", "LSTM", "GRU")
]


@cases.each(
    *(cell | {"hybridize": hybridize} for cell in CONVOLUTIONAL for hybridize in (False, True)),
    *(
        cell | {"i2h_pad": 1, "i2h_dilate": 2, "h2h_dilate": 2, "activation": "relu"}
        for cell in CONVOLUTIONAL[:3]
    ),
    {"subject": "Conv1DRNNCell", "rank": 1, "h2h_kernel": 2},
    {"subject": "Conv2DRNNCell", "rank": 2, "h2h_kernel": (3,)},
)
def convolutional(mx, random, subject, rank, hybridize=False, h2h_kernel=3, **options):
    shape = (2, 4, 2, 2)[: 1 + rank]
    with mx.name.NameManager():
        cell = getattr(mx.gluon.contrib.rnn, subject)(shape, 1, 2, h2h_kernel, **options)
    outer = around(mx, cell, lambda F, data: cell.unroll(2, data, merge_outputs=True), hybridize)
    return exercise(mx, random, outer, [draw(mx, random, 1, 2, *shape)]), repr(cell), cell.state_info(2)


@cases.each()
def Conv2DLSTMCell__channels_last(mx, random):
    cell = mx.gluon.contrib.rnn.Conv2DLSTMCell((5, 6, 2), 3, 2, 3, conv_layout="NHWC", prefix="cell_")
    return repr(cell), cell.state_info(2), [item.shape for item in cell.collect_params().values()]


@cases.each(layout=["TNC", "NTC"], padded=[False, True], hybridize=[False, True])
def dynamic_unroll(mx, random, layout, padded, hybridize):
    unroll = importlib.import_module(f"{mx.__name__}.gluon.contrib.rnn.rnn_cell").dynamic_unroll
    cell = mx.gluon.rnn.LSTMCell(2, input_size=2, prefix="cell_")

    def run(F, data, states):
        return unroll(cell, data, states, layout=layout, valid_length=F.arange(1, 4) if padded else None)

    inputs = [draw(mx, random, 3, 3, 2), [draw(mx, random, 3, 2), draw(mx, random, 3, 2)]]
    return exercise(mx, random, around(mx, cell, run, hybridize), inputs)
