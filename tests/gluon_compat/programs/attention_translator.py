"""A textbook-style encoder and attention decoder under npx.set_np()."""

import json
import math

import numpy as onp
from mxnet import autograd, gluon, np, npx
from mxnet.gluon import nn, rnn

npx.set_np()


class Translator(nn.Block):
    def __init__(self):
        super().__init__()
        self.embedding, self.encoder, self.decoder = nn.Embedding(11, 6), rnn.GRU(6), rnn.GRU(6)
        self.norm, self.head = nn.LayerNorm(), nn.Dense(11, flatten=False)

    def forward(self, source, lengths, target):
        memory, state = self.encoder(
            self.embedding(source).swapaxes(0, 1), self.encoder.begin_state(len(source))
        )
        queries = self.decoder(self.embedding(target).swapaxes(0, 1), state)[0].transpose(1, 0, 2)
        memory = memory.swapaxes(0, 1)
        scores = npx.batch_dot(queries, memory, transpose_b=True) / math.sqrt(6)
        rows = npx.sequence_mask(scores.reshape(-1, 5), lengths.repeat(4), True, value=-1e6, axis=1)
        context = npx.batch_dot(npx.softmax(rows).reshape(scores.shape), memory)
        return self.head(self.norm(np.concatenate((context, queries), axis=-1)))


rs = onp.random.RandomState(3)
data = gluon.data.ArrayDataset(
    *(np.array(a) for a in (rs.randint(11, size=(8, 5)), rs.randint(1, 6, 8), rs.randint(11, size=(8, 5))))
)
net = Translator()
net.initialize()
net(np.ones((1, 5)), np.ones(1), np.ones((1, 4)))
for parameter in net.collect_params().values():
    parameter.set_data(np.array(rs.randn(*parameter.shape) * 0.4, dtype="float32"))
trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.02})
result = {"losses": [], "norms": []}
for _ in range(3):
    for source, lengths, target in gluon.data.DataLoader(data, 4):
        with autograd.record():
            loss = gluon.loss.SoftmaxCELoss()(net(source, lengths, target[:, :-1]), target[:, 1:])
        loss.backward()
        gradients = [p.grad() for p in net.collect_params().values()]
        norm = math.sqrt(sum((g**2).sum() for g in gradients))
        for g in gradients:
            g[:] *= min(1, 1 / norm)
        trainer.step(1)
        result["losses"].append(float(loss.sum()))
        result["norms"].append(norm)
guess = net(source, lengths, target[:, :-1]).argmax(axis=2)
result.update(
    guess=guess.tolist(),
    guess_dtype=str(guess.dtype),
    kind=type(loss).__name__,
    scalar=list(loss.sum().shape),
)
result["right"] = float((guess.astype(target.dtype) == target[:, 1:]).astype("float32").mean())
print(json.dumps(result))
