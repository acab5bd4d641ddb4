"""One of every kind of thing that programs pickle."""

import inspect

import numpy as np
import torch


def _without_arguments(module, base):
    for name in module.__all__:
        kind = getattr(module, name)
        # TopKAccuracy refuses its default.
        if inspect.isclass(kind) and issubclass(kind, base) and name != "TopKAccuracy":
            parameters = inspect.signature(kind).parameters.values()
            if all(p.default is not p.empty or p.kind is p.VAR_KEYWORD for p in parameters):
                yield name, kind()


def things(mx, folder):
    nn, rnn, data, x = mx.gluon.nn, mx.gluon.rnn, mx.gluon.data, mx.nd.ones((2, 3))
    net = nn.HybridSequential()
    net.add(nn.Dense(4, "relu"), nn.BatchNorm(), nn.HybridLambda("tanh"), nn.Dense(2))
    net.initialize()
    net.hybridize()
    net(x)
    borrowed = mx.from_torch(torch.nn.Linear(3, 2))
    borrowed(x)
    (folder / "rows.csv").write_text("1,2\n3,4\n")
    (folder / "rows.svm").write_text("1 0:2\n0 1:4\n")
    found = {
        "arrays": [x, x.tostype("csr"), x.tostype("row_sparse"), mx.cpu(1)],
        "symbol": mx.sym.var("x").tanh(),
        "functions": [mx.nd.relu, mx.nd.zeros, mx.nd.add, mx.nd.load, mx.sym.var, mx.image.imresize],
        "scopes": [mx.name.Prefix("a"), mx.AttrScope(a="b")],
        "errors": [mx.MXNetError("a"), mx.base.NotSupportedForSparseNDArray("a")],
        "net": net,
        "parameters": [net.collect_params(), mx.gluon.Constant("c", [1])],
        "symbol block": mx.gluon.SymbolBlock(mx.sym.var("x") + 1, mx.sym.var("x")),
        "cached graph": mx.nd.CachedOp(mx.sym.var("x") + 1),
        "recurrent": [rnn.LSTM(2), rnn.ResidualCell(rnn.GRUCell(2)), mx.rnn.LSTMCell(2)],
        "layers": [nn.Conv2D(2, 1), nn.Embedding(2, 2), nn.Lambda("relu"), mx.gluon.contrib.nn.Identity()],
        "zoo": mx.gluon.model_zoo.vision.squeezenet1_1(),
        "updater": mx.optimizer.get_updater(
            mx.optimizer.Adam(lr_scheduler=mx.lr_scheduler.CosineScheduler(9))
        ),
        "dataset": data.ArrayDataset(x, np.ones(2)).transform_first(data.vision.transforms.ToTensor()),
        "loader": data.DataLoader(data.SimpleDataset([1]), 1, shuffle=True),
        "augmenters": mx.image.CreateAugmenter(
            (3, 4, 4), 5, True, True, True, True, True, 0.1, 0.1, 0.1, 0.1
        ),
        "box augmenters": mx.image.CreateDetAugmenter((3, 4, 4), rand_crop=0.5, rand_pad=0.5),
        "iterators": [
            mx.io.NDArrayIter(x),
            mx.io.CSVIter(data_csv=str(folder / "rows.csv"), data_shape=(2,), batch_size=1),
            mx.io.LibSVMIter(data_libsvm=str(folder / "rows.svm"), data_shape=(2,), batch_size=1),
        ],
        "store": mx.kv.create(),
        "to_torch": mx.to_torch(net),
        "from_torch": borrowed,
    }
    families = [nn, mx.gluon.Block], [mx.gluon.loss, mx.gluon.Block], [mx.metric, mx.metric.EvalMetric]
    for module, base in *families, [mx.optimizer, mx.optimizer.Optimizer], [mx.init, mx.init.Initializer]:
        found |= dict(_without_arguments(module, base))
    return found
