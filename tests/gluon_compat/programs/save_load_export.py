"""Stop and resume training from files, then deploy the exported graph."""

import json
import os
import tempfile

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn


def build():
    net = nn.HybridSequential()
    with net.name_scope():
        net.add(nn.Conv1D(4, 3, use_bias=False), nn.BatchNorm(), nn.LeakyReLU(0.1), nn.Dense(2))
    return net


def train(net, trainer, steps):
    losses = []
    for _ in range(steps):
        with autograd.record():
            loss = gluon.loss.L2Loss()(net(X), y)
        loss.backward()
        trainer.step(len(X))
        losses.append(float(loss.mean().asscalar()))
    return losses


rs = np.random.RandomState(7)
X, y = nd.array(rs.randn(6, 2, 7)), nd.array(rs.randn(6, 2))
net = build()
net.initialize()
net(X)
for p in net.collect_params(".*weight").values():
    p.set_data(nd.array(rs.randn(*p.shape) * 0.3))
trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.01})
result = {"first": train(net, trainer, 3)}

with tempfile.TemporaryDirectory() as folder:
    stem = os.path.join(folder, "model")
    net.save_parameters(stem + ".params")
    trainer.save_states(stem + ".states")
    result["uninterrupted"] = train(net, trainer, 3)
    result["saved_keys"] = sorted(nd.load(stem + ".params"))

    again = build()
    again.load_parameters(stem + ".params", ctx=mx.cpu())
    trainer = gluon.Trainer(again.collect_params(), "adam", {"learning_rate": 0.5})
    trainer.load_states(stem + ".states")
    result["restored_learning_rate"] = trainer.learning_rate
    result["resumed"] = train(again, trainer, 3)

    again.hybridize()
    result["predict"] = again(X).asnumpy().tolist()
    again.export(stem, epoch=6)
    result["files"] = sorted(os.listdir(folder))
    result["exported_keys"] = sorted(nd.load(stem + "-0006.params"))
    result["arguments"] = mx.sym.load(stem + "-symbol.json").list_arguments()
    deployed = gluon.SymbolBlock.imports(stem + "-symbol.json", ["data"], stem + "-0006.params")
    result["deployed_other_batch"] = deployed(X[:2]).asnumpy().tolist()
    tuner = gluon.Trainer(deployed.collect_params(), "sgd", {"learning_rate": 0.05})
    result["fine_tuned"] = train(deployed, tuner, 3)
print(json.dumps(result))
