"""Truncated back-propagation through a two-layer LSTM with tied weights."""

import json
import math

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn, rnn

VOCAB, HIDDEN, BATCH, BPTT = 13, 8, 3, 5


class Model(gluon.Block):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        with self.name_scope():
            self.drop = nn.Dropout(0.0)
            self.embed = nn.Embedding(VOCAB, HIDDEN)
            self.lstm = rnn.LSTM(HIDDEN, num_layers=2, input_size=HIDDEN)
            self.out = nn.Dense(VOCAB, in_units=HIDDEN, params=self.embed.params)

    def forward(self, tokens, state):
        h, state = self.lstm(self.drop(self.embed(tokens)), state)
        return self.out(h.reshape((-1, HIDDEN))), state


rs = np.random.RandomState(3)
text = (np.arange(63) * 5 + rs.randint(0, 2, 63)) % VOCAB
corpus = nd.array(text).reshape((BATCH, -1)).T
model = Model()
model.initialize(mx.init.Zero())
params = model.collect_params()
for name in sorted(params.keys()):
    params[name].set_data(nd.array(rs.uniform(-0.6, 0.6, params[name].shape)))

trainer = gluon.Trainer(params, "sgd", {"learning_rate": 1.0})
loss_fn = gluon.loss.SoftmaxCrossEntropyLoss()
perplexity, norms = [], []
for _epoch in range(3):
    state, total = model.lstm.begin_state(batch_size=BATCH, func=nd.zeros, ctx=mx.cpu()), 0.0
    for i in range(0, corpus.shape[0] - 1, BPTT):
        data, target = corpus[i : i + BPTT], corpus[i + 1 : i + 1 + BPTT].reshape((-1,))
        state = [s.detach() for s in state]
        with autograd.record():
            logits, state = model(data, state)
            loss = loss_fn(logits, target)
        loss.backward()
        grads = [p.grad(mx.cpu()) for p in params.values()]
        norms.append(float(gluon.utils.clip_global_norm(grads, 0.2 * BPTT * BATCH)))
        trainer.step(BPTT * BATCH)
        total += nd.mean(loss).asscalar()
    perplexity.append(math.exp(total / 4))
    trainer.set_learning_rate(trainer.learning_rate * 0.5)

print(
    json.dumps(
        {
            "perplexity": perplexity,
            "grad_norms": norms,
            "learning_rate": trainer.learning_rate,
            "names": sorted(params.keys()),
            "state_shapes": [list(s.shape) for s in state],
            "cell_state": state[1][1, 0].asnumpy().tolist(),
            "h2h_bias": model.lstm.l0_h2h_bias.data().asnumpy().tolist(),
        }
    )
)
