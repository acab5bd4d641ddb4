"""Weighted classification: three-array dataset, two loader workers, Lambda layers."""

import json

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn

rs = np.random.RandomState(1)
X = rs.randn(70, 3, 4).astype("float32")
y = X.reshape(70, -1).dot(rs.randn(12, 3)).argmax(1).astype("int32")
w = rs.uniform(0.5, 1.5, (70, 1)).astype("float32")
dataset = gluon.data.ArrayDataset(X, y, w)
loader = gluon.data.DataLoader(dataset, batch_size=16, num_workers=2, last_batch="keep")

net = nn.Sequential()
with net.name_scope():
    net.add(nn.Dense(16), nn.Lambda("tanh"), nn.Dense(8, activation="relu"))
    net.add(nn.Lambda(lambda x: x * 0.5 + 0.1), nn.Dense(3))
net.initialize(mx.init.Xavier(), ctx=mx.cpu())
net(nd.array(X[:1]))
for p in net.collect_params().values():
    p.set_data(nd.array(rs.randn(*p.shape) * 0.3))

loss_fn = gluon.loss.SoftmaxCrossEntropyLoss()
trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.2, "momentum": 0.9})
losses, accuracy = [], []
for _epoch in range(4):
    total, sizes, metric = 0.0, [], mx.metric.Accuracy()
    for data, label, weight in loader:
        with autograd.record():
            out = net(data)
            loss = loss_fn(out, label, weight)
        loss.backward()
        trainer.step(data.shape[0])
        total += loss.sum().asscalar()
        sizes.append(data.shape[0])
        metric.update(label, out)
    losses.append(float(total) / len(dataset))
    accuracy.append(float(metric.get()[1]))

rolling = gluon.data.DataLoader(dataset, batch_size=16, last_batch="rollover")
print(
    json.dumps(
        {
            "losses": losses,
            "accuracy": accuracy,
            "batch_sizes": sizes,
            "batch_dtypes": [np.dtype(a.dtype).name for a in (data, label, weight)],
            "loss_shape": list(loss.shape),
            "rollover_batches": [sum(1 for _ in rolling) for _ in range(3)],
            "names": list(net.collect_params().keys()),
            "shapes": [list(p.shape) for p in net.collect_params().values()],
            "last_bias": net[-1].bias.data().asnumpy().tolist(),
        }
    )
)
