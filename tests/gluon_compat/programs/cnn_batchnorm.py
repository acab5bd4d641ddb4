"""Residual CNN: deferred shapes, hybridize, BatchNorm running statistics."""

import json

import numpy as np
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn


class Residual(gluon.HybridBlock):
    def __init__(self, channels, **kwargs):
        super().__init__(**kwargs)
        with self.name_scope():
            self.conv = nn.Conv2D(channels, 3, padding=1, groups=2, use_bias=False)
            self.bn = nn.BatchNorm(momentum=0.7)
            self.gain = self.params.get("gain", shape=(1, channels, 1, 1))

    def hybrid_forward(self, F, x, gain):
        return F.relu(x + F.broadcast_mul(self.bn(self.conv(x)), gain))


rs = np.random.RandomState(2)
X, y = nd.array(rs.randn(12, 3, 10, 10) + 0.5), nd.array(rs.randint(0, 4, 12))
net = nn.HybridSequential(prefix="cnn_")
with net.name_scope():
    net.add(
        nn.Conv2D(6, 3),
        nn.BatchNorm(scale=False),
        nn.Activation("relu"),
        nn.MaxPool2D(3, 2, ceil_mode=True),
        Residual(6),
        nn.AvgPool2D(3, 2, padding=1),
        nn.Dense(4),
    )
net.initialize()
result = {"shape_before": list(net[0].weight.shape)}
try:
    net[0].weight.data()
except gluon.parameter.DeferredInitializationError:
    result["early_access"] = "deferred"
net.hybridize(static_alloc=True)
net(X)
for p in net.collect_params(".*weight|.*gain").values():
    p.set_data(nd.array(rs.randn(*p.shape) * 0.3))
result["mean_after_predict"] = net[1].running_mean.data().asnumpy().tolist()

trainer = gluon.Trainer(net.collect_params(), "nag", {"learning_rate": 0.02, "momentum": 0.9, "wd": 1e-3})
loss_fn = gluon.loss.SoftmaxCrossEntropyLoss()
result["losses"] = []
for i in (0, 4, 8, 0, 4, 8):
    with autograd.record():
        loss = loss_fn(net(X[i : i + 4]), y[i : i + 4])
    loss.backward()
    trainer.step(4)
    result["losses"].append(float(loss.mean().asscalar()))

for name, p in net.collect_params(".*running|.*gamma").items():
    result[name] = p.data().asnumpy().tolist()
result["shape_after"] = list(net[0].weight.shape)
result["predict"] = net(X[:2]).asnumpy().tolist()
with autograd.record(train_mode=False):
    result["recorded_predict"] = net(X[:2]).asnumpy().tolist()
print(json.dumps(result))
