"""Has real MXNet 1.9.1 pickle blocks, symbols and arrays, for test_pickles.py. `make record` runs it."""

import gzip
import pickle
from pathlib import Path

import numpy as np

PATH = Path(__file__).parents[1] / "tests/gluon_compat/recorded/pickles.pkl.gz"
BLOCKS = {
    (2, 4): """
        nn.Dense(3,'relu') nn.Dropout(.5) nn.Embedding(3,2) nn.LayerNorm() nn.LeakyReLU(.1) nn.PReLU()
        nn.ELU(.5) nn.SELU() nn.GELU() nn.Swish(2) nn.Activation('tanh') nn.HybridLambda('relu')
        nn.Lambda('relu') nn.Flatten() contrib.nn.Identity() joined(nn.Sequential) joined(nn.HybridSequential)
        joined(contrib.nn.HybridConcurrent) joined(contrib.nn.Concurrent) imported() loss.L2Loss(2)
        loss.L1Loss() loss.HuberLoss(.2) loss.HingeLoss(2) loss.SquaredHingeLoss() loss.LogisticLoss()
        loss.SigmoidBCELoss() loss.KLDivLoss() loss.PoissonNLLLoss() loss.SoftmaxCELoss(sparse_label=False)
        loss.SDMLLoss()
    """,
    (2, 4, 3): """
        nn.Conv1D(2,2) nn.Conv1DTranspose(2,2) nn.MaxPool1D() nn.InstanceNorm() contrib.nn.PixelShuffle1D(2)
        rnn.RNN(2) rnn.LSTM(2,2,bidirectional=True) rnn.GRU(2,layout='NTC') rnn.RNNCell(2) rnn.LSTMCell(2)
        rnn.GRUCell(2) rnn.ResidualCell(rnn.GRUCell(3)) rnn.ZoneoutCell(rnn.RNNCell(2),.1) rnn.DropoutCell(.1)
        rnn.BidirectionalCell(rnn.GRUCell(2),rnn.GRUCell(2)) contrib.rnn.LSTMPCell(3,2)
        contrib.rnn.VariationalDropoutCell(rnn.GRUCell(2)) stacked(rnn.SequentialRNNCell)
    """,
    (2, 4, 4, 4): """
        nn.Conv2D(2,3,padding=1,groups=2,activation='relu') nn.Conv2DTranspose(2,2,2,output_padding=1)
        nn.BatchNorm() nn.AvgPool2D(3,ceil_mode=True) nn.GlobalAvgPool2D() nn.GroupNorm(2)
        nn.ReflectionPad2D(1) nn.BatchNormReLU() contrib.nn.SyncBatchNorm(num_devices=1)
        contrib.nn.PixelShuffle2D(2) contrib.cnn.DeformableConvolution(2)
        model_zoo.vision.BasicBlockV1(2,1,True) model_zoo.vision.BottleneckV2(4,1)
        model_zoo.vision.BasicBlockV2(4,1) model_zoo.vision.mobilenet.LinearBottleneck(4,4,1,1)
        model_zoo.vision.BottleneckV1(4,1)
    """,
    (4, 4, 3): """
        data.vision.transforms.ToTensor() data.vision.transforms.Resize(2)
        data.vision.transforms.CenterCrop(2) data.vision.transforms.Cast()
        data.vision.transforms.RandomBrightness(0) data.vision.transforms.CropResize(0,0,2,2)
        data.vision.transforms.RandomFlipLeftRight()
    """,
}


def answer(mx, block, shape):
    x = mx.nd.array(np.random.RandomState(0).rand(*shape))
    if "Flip" in type(block).__name__:
        return block(x).sum().asnumpy()
    if hasattr(block, "unroll"):
        return block.unroll(4, x, merge_outputs=True)[0].asnumpy()
    return block(*[x, x * x][: 1 + isinstance(block, mx.gluon.loss.Loss)]).asnumpy()


def write(mx):
    gluon = mx.gluon

    def joined(kind, parts=None):
        net = kind()
        for part in parts or (gluon.nn.Dense(2), gluon.nn.BatchNorm()):
            net.add(part)
        return net

    def imported():
        return gluon.SymbolBlock(mx.sym.FullyConnected(data := mx.sym.var("data"), num_hidden=2), data)

    helpers = {
        "joined": joined,
        "imported": imported,
        "stacked": lambda kind: joined(kind, [gluon.rnn.GRUCell(2)]),
    }
    pickles = {}
    for shape, texts in BLOCKS.items():
        for text in texts.split():
            block = eval(text, vars(gluon) | helpers)
            block.initialize(mx.init.Uniform(0.5), mx.cpu())
            try:
                fresh = pickle.dumps(block)  # its shapes are still deferred
                values = answer(mx, block, shape).tolist()
                block.hybridize()  # which drops the handles that cannot be pickled
                pickles[text] = shape, values, fresh, pickle.dumps(block)
            except (AttributeError, ValueError, pickle.PicklingError) as error:
                print(f"MXNet cannot pickle {text}: {error}")
    dense = mx.nd.array([[0, 2], [0, 0]])
    graph = mx.sym.Group([mx.sym.var("a") + 1, mx.sym.var("b")])
    others = [
        dense.tostype("csr"),
        dense.tostype("row_sparse"),
        dense.as_np_ndarray(),
        graph,
        graph[0].as_np_ndarray(),
    ]
    PATH.write_bytes(gzip.compress(pickle.dumps((pickles, pickle.dumps(others))), mtime=0))


if __name__ == "__main__":
    import mxnet

    write(mxnet)
