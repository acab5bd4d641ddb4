"""Trains models of Dive into Deep Learning, at the book's sizes, on whatever `import mxnet` gives.

It uses the `d2l` package unmodified, with seeded weights, synthetic data and no dropout. The book defines its
decoders in the text, not in the package, so they are written here. It prints losses and seconds as JSON.
"""

import json
import statistics
import sys
import time

import numpy as onp
from d2l import mxnet as d2l
from mxnet import autograd, gluon, init, np, npx
from mxnet.gluon import nn, rnn

from libraries.seeded import noise, seeded_values

npx.set_np()
STEPS, VOCABULARY = 12, 200


def words(*shape, low=0, high=VOCABULARY):
    return np.array(onp.random.RandomState(shape).randint(low, high, shape), dtype="float32")


def seed(net, *inputs):
    net.initialize(init.Zero(), force_reinit=True)
    net(*inputs)
    for name, parameter in net._collect_params_with_prefix().items():
        parameter.set_data(np.array(seeded_values(name, parameter.shape)))


def fitted(model, batch, clip=0):
    """A function that takes one step of the book's Trainer, and gives the loss."""
    seed(model, *batch[:-1])
    losses, data = [], d2l.DataModule()
    data.get_dataloader = lambda train: [batch] if train else None
    model.plot = lambda key, value, train: losses.append(float(value))
    trainer = d2l.Trainer(1, gradient_clip_val=clip)
    trainer.fit(model, data)
    return lambda: (trainer.fit_epoch(), losses[-1])[1]


def cnn():
    model = d2l.Classifier()
    model.lr, model.net = 0.01, nn.Sequential()
    model.net.add(nn.Conv2D(32, 7, 2, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(3, 2, 1))
    model.net.add(d2l.Residual(32), d2l.Residual(64, True, 2), d2l.Residual(128, True, 2))
    model.net.add(nn.GlobalAvgPool2D(), nn.Dense(10))
    return fitted(model, [np.array(noise("images", (32, 1, 96, 96))), words(32, high=10)])


def language_model():
    text = words(1024, 33, high=28)
    return fitted(d2l.RNNLM(d2l.RNN(32), 28, lr=1), [text[:, :-1], text[:, 1:]], clip=1)


class AttendingDecoder(d2l.AttentionDecoder):
    def __init__(self, width):
        super().__init__()
        self.attention, self.embedding = d2l.AdditiveAttention(width, 0), nn.Embedding(VOCABULARY, width)
        self.rnn, self.dense = rnn.GRU(width, 2), nn.Dense(VOCABULARY, flatten=False)

    def init_state(self, encoded, lengths):
        return encoded[0].swapaxes(0, 1), encoded[1], lengths

    def forward(self, tokens, state):
        (memory, hidden, lengths), outputs = state, []
        for word in self.embedding(tokens).swapaxes(0, 1):
            seen = self.attention(np.expand_dims(hidden[-1], 1), memory, memory, lengths)
            output, (hidden,) = self.rnn(np.concatenate([seen[:, 0], word], -1)[None], [hidden])
            outputs.append(output)
        return self.dense(np.concatenate(outputs)).swapaxes(0, 1), state


class TransformerDecoder(d2l.AttentionDecoder):
    def __init__(self, width):
        super().__init__()
        self.embedding, self.places = nn.Embedding(VOCABULARY, width), d2l.PositionalEncoding(width, 0)
        self.blocks, self.dense = nn.Sequential(), nn.Dense(VOCABULARY, flatten=False)
        for _ in range(2):
            self.blocks.add(d2l.MultiHeadAttention(width, 4, 0), d2l.MultiHeadAttention(width, 4, 0))
            self.blocks.add(d2l.PositionWiseFFN(64, width), d2l.AddNorm(0), d2l.AddNorm(0), d2l.AddNorm(0))

    def init_state(self, memory, lengths):
        return memory, lengths

    def forward(self, tokens, state):
        (memory, lengths), x = state, self.places(self.embedding(tokens))
        so_far = np.tile(np.arange(1, tokens.shape[1] + 1), (len(tokens), 1))
        for first in 0, 6:
            own, across, dense, *norms = self.blocks[first : first + 6]
            x = norms[0](x, own(x, x, x, so_far))
            x = norms[1](x, across(x, memory, memory, lengths))
            x = norms[2](x, dense(x))
        return self.dense(x), state


def translator(encoder, decoder):
    target = words(128, 10)
    batch = [words(128, 9), target[:, :-1], words(128, low=3, high=10), target[:, 1:]]
    return fitted(d2l.Seq2Seq(encoder, decoder, tgt_pad=0, lr=0.001), batch, clip=1)


def attention_translator():
    return translator(d2l.Seq2SeqEncoder(VOCABULARY, 256, 256, 2), AttendingDecoder(256))


def transformer():
    return translator(d2l.TransformerEncoder(VOCABULARY, 256, 64, 4, 2, 0), TransformerDecoder(256))


def bert():
    net, entropy = d2l.BERTModel(5000, 128, 256, 2, 2, 0, 64), gluon.loss.SoftmaxCELoss()
    inputs = [
        words(64, 64, high=5000),
        words(64, 64, high=2),
        words(64, low=30, high=65),
        words(64, 10, high=30),
    ]
    targets = [np.ones((64, 10)), words(64, 10, high=5000), words(64, high=2)]
    seed(net, *inputs)
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.001})

    def step():
        with autograd.record():
            (loss,) = d2l._get_batch_loss_bert(net, entropy, 5000, *([part] for part in inputs + targets))[2]
        loss.backward()
        trainer.step(1)
        return float(loss)

    return step


RUNS = [cnn, language_model, attention_translator, transformer, bert]


def measure(run):
    step, losses, seconds = run(), [], []
    for _ in range(STEPS):
        start = time.perf_counter()
        losses.append(step())
        npx.waitall()
        seconds.append(time.perf_counter() - start)
    return {"losses": losses, "seconds": statistics.median(seconds[2:])}


if __name__ == "__main__":
    print(
        json.dumps(
            {run.__name__: measure(run) for run in RUNS if run.__name__ in sys.argv or not sys.argv[1:]}
        )
    )
