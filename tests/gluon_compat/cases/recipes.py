"""Short training programs that cross many parts at once, as users write them."""

import copy
import io
import pickle
from contextlib import redirect_stdout

import numpy as np

from differential import Cases

cases = Cases()
BOTH = {"hybrid": [False, True], "looseness": 20}  # rounding grows over several steps


def stack(mx, *layers):
    net = mx.gluon.nn.HybridSequential()
    net.add(*layers)
    return net


def ready(mx, random, net, hybrid, *inputs, ctx=None):
    net.initialize(ctx=ctx)
    net.hybridize(hybrid)
    net(*inputs)
    for name, parameter in net._collect_params_with_prefix().items():
        if parameter.grad_req != "null" and not name.endswith("gamma"):
            parameter.set_data(mx.nd.array(random.randn(*parameter.shape) * 0.4, dtype=parameter.dtype))
    return net


def train(mx, net, loss_of, optimizer="sgd", steps=3, **settings):
    trainer = mx.gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.05} | settings)
    losses = []
    for _ in range(steps):
        with mx.autograd.record():
            loss = loss_of()
        loss.backward()
        trainer.step(loss.shape[0])
        losses.append(loss)
    return losses, [p.data().sum() for p in net.collect_params().values()]


def normal(mx, random, *shape, dtype="float32"):
    return mx.nd.array(random.randn(*shape), dtype=dtype)


@cases.each(**BOTH)
def adversarial_pair(mx, random, hybrid):
    nn, noise, real = mx.gluon.nn, normal(mx, random, 4, 3, 1, 1), normal(mx, random, 4, 1, 8, 8)
    forger = stack(mx, nn.Conv2DTranspose(4, 4, use_bias=False), nn.BatchNorm(), nn.Activation("relu"))
    forger.add(nn.Conv2DTranspose(1, 4, 2, 1), nn.Activation("tanh"))
    critic = stack(mx, nn.Conv2D(3, 4, 2, 1), nn.LeakyReLU(0.2), nn.Conv2D(1, 4), nn.Flatten())
    ready(mx, random, forger, hybrid, noise), ready(mx, random, critic, hybrid, real)
    trainers = [mx.gluon.Trainer(net.collect_params(), "adam", {"beta1": 0.5}) for net in (critic, forger)]
    entropy, losses = mx.gluon.loss.SigmoidBCELoss(), []
    for _ in range(2):
        with mx.autograd.record():
            fake = forger(noise)
            losses.append(
                entropy(critic(real), mx.nd.ones(4)) + entropy(critic(fake.detach()), mx.nd.zeros(4))
            )
            losses[-1].backward()
        trainers[0].step(4)
        with mx.autograd.record():
            losses.append(entropy(critic(fake), mx.nd.ones(4)))
            losses[-1].backward()
        trainers[1].step(4)
    return losses, forger(noise)[0]


@cases.each(**BOTH)
def attention_with_masks(mx, random, hybrid):
    nn = mx.gluon.nn

    class Encoder(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            with self.name_scope():
                self.embed, self.mix, self.norm = (
                    nn.Embedding(9, 4),
                    nn.Dense(12, flatten=False),
                    nn.LayerNorm(),
                )
                self.places = self.params.get_constant("places", np.sin(np.arange(32).reshape(8, 4)))
                self.out = nn.Dense(9, flatten=False, in_units=4, params=self.embed.params)

        def hybrid_forward(self, F, tokens, lengths, places):
            x = self.embed(tokens)
            x = F.broadcast_add(x, F.slice_like(places.expand_dims(0), x, axes=(1,)))
            heads = (
                self.mix(x).reshape((0, 0, 2, -1)).transpose((0, 2, 1, 3)).reshape((-1, 0, 0), reverse=True)
            )
            query, key, value = F.split(heads, 3, axis=-1)
            scores = F.contrib.div_sqrt_dim(F.batch_dot(query, key, transpose_b=True))
            visible = F.broadcast_lesser(
                F.contrib.arange_like(tokens, axis=1).reshape((1, 1, -1)),
                F.repeat(lengths, 2).reshape((-1, 1, 1)),
            )
            scores = F.where(F.broadcast_like(visible, scores), scores, F.ones_like(scores) * -1e18)
            mixed = (
                F.batch_dot(scores.softmax(), value)
                .reshape((-4, -1, 2, 0, 0))
                .swapaxes(1, 2)
                .reshape((0, 0, -3))
            )
            return self.out(self.norm(x + F.LeakyReLU(mixed, act_type="gelu")))

    tokens, lengths = mx.nd.array(random.randint(9, size=(3, 5))), mx.nd.array([5, 2, 4])
    net, entropy = ready(mx, random, Encoder(), hybrid, tokens, lengths), mx.gluon.loss.SoftmaxCELoss()
    weights = mx.nd.SequenceMask(mx.nd.ones((3, 5, 1)), lengths, True, axis=1)
    return train(
        mx,
        net,
        lambda: entropy(net(tokens, lengths), tokens, weights),
        "nag",
        momentum=0.9,
        clip_gradient=0.3,
    )


@cases.each(**BOTH)
def encoder_and_decoder(mx, random, hybrid):
    nn, rnn = mx.gluon.nn, mx.gluon.rnn

    class Translator(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            with self.name_scope():
                self.read, self.write = rnn.GRU(3, 2, "NTC", bidirectional=True), rnn.LSTMCell(4)
                self.out = nn.Dense(2)

        def hybrid_forward(self, F, source):
            summary, outputs = self.read(source).max(axis=1), []
            states = self.write.begin_state(func=F.zeros, batch_size=0 if F is mx.sym else source.shape[0])
            for _ in range(3):
                hidden, states = self.write(summary, states)
                outputs.append(self.out(hidden))
            return F.stack(*outputs, axis=1)

    source, target = normal(mx, random, 5, 4, 2), normal(mx, random, 5, 3, 2)
    net = ready(mx, random, Translator(), hybrid, source)
    return train(
        mx, net, lambda: mx.gluon.loss.HuberLoss()(net(source), target), "rmsprop", learning_rate=0.003
    ), net(source[:2])


@cases.each(**BOTH)
def own_deferred_layer(mx, random, hybrid):
    class Gated(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = self.params.get("weight", shape=(3, 0), allow_deferred_init=True)
            self.gate = self.params.get(
                "gate", shape=(0, 0), allow_deferred_init=True, lr_mult=0.5, wd_mult=0
            )

        def hybrid_forward(self, F, x, weight, gate):
            return F.FullyConnected(x * F.sigmoid(gate), F.tanh(weight), num_hidden=3, no_bias=True), [
                x.mean(axis=1)
            ]

    x = normal(mx, random, 2, 5)
    net = ready(mx, random, Gated(), hybrid, x)
    return train(mx, net, lambda: net(x)[0].square().sum(axis=1) + net(x)[1][0], wd=0.1)


@cases.each(**BOTH)
def accumulation_and_freezing(mx, random, hybrid):
    nn, x = mx.gluon.nn, normal(mx, random, 6, 4)
    net = ready(mx, random, stack(mx, nn.Dense(3, "softrelu"), nn.PReLU(), nn.Dense(2)), hybrid, x)
    net[0].collect_params().setattr("grad_req", "null")
    net[1:].collect_params().setattr("grad_req", "add")
    net.hybridize(hybrid)
    schedule = mx.lr_scheduler.CosineScheduler(4, 0.1, warmup_steps=1)
    trainer, rates = (
        mx.gluon.Trainer(net.collect_params(), mx.optimizer.Adam(lr_scheduler=schedule, learning_rate=0.1)),
        [],
    )
    for _ in range(3):
        for part in mx.gluon.utils.split_data(x, 3):
            with mx.autograd.record():
                loss = net(part).norm(axis=1)
            loss.backward()
        mx.gluon.utils.clip_global_norm(
            [p.grad() for p in net.collect_params().values() if p.grad_req != "null"], 1
        )
        trainer.step(6)
        net.collect_params().zero_grad()
        rates.append(trainer.learning_rate)
    return rates, net(x)


@cases.each(**BOTH, compressed=[False, True])
def two_contexts(mx, random, hybrid, compressed):
    nn, contexts, x = mx.gluon.nn, [mx.cpu(0), mx.cpu(1)], normal(mx, random, 6, 5)
    net = stack(mx, nn.Dense(3, use_bias=False), nn.BatchNorm(), nn.Activation("tanh"), nn.Dense(2))
    ready(mx, random, net, hybrid, x, ctx=contexts)
    compression = {"type": "2bit", "threshold": 0.3} if compressed else None
    trainer = mx.gluon.Trainer(
        net.collect_params(), "sgd", {"learning_rate": 0.1}, compression_params=compression
    )
    for _ in range(3):
        with mx.autograd.record():
            losses = [net(part).square().sum() for part in mx.gluon.utils.split_and_load(x, contexts)]
        for loss in losses:
            loss.backward()
        trainer.step(6)
    return losses, net[1].running_var.list_data(), net[3].weight.list_data()


@cases.each(**BOTH, optimizer=["sgd", "adam", "adagrad", "ftrl"])
def sparse_embeddings(mx, random, hybrid, optimizer):
    nn, tokens = mx.gluon.nn, mx.nd.array(random.randint(20, size=(4, 3)))
    net = ready(mx, random, stack(mx, nn.Embedding(20, 2, sparse_grad=True), nn.Dense(1)), hybrid, tokens)
    return train(
        mx, net, lambda: net(tokens).square(), optimizer, wd=0 if optimizer == "adagrad" else 0.1
    ), net[0].weight.grad()


@cases.each(looseness=20)
def from_scratch(mx, random):
    nd, x, labels = mx.nd, normal(mx, random, 8, 3), mx.nd.array(random.randint(4, size=8))
    weights = [normal(mx, random, 3, 4), nd.zeros(4)]
    speeds, log = [weight.zeros_like() for weight in weights], io.StringIO()
    for weight in weights:
        weight.attach_grad()
    for step in range(3):
        batch = nd.array(random.permutation(8)[:5])
        with mx.autograd.record():
            scores = (nd.dot(x.take(batch), weights[0]) + weights[1]).exp()
            chances = scores / scores.sum(axis=1, keepdims=True)
            loss = -chances[range(5), labels[batch]].log()
        loss.backward()
        for weight, speed in zip(weights, speeds):
            speed[:] = 0.9 * speed + weight.grad / np.float32(5)
            weight[:] -= np.float64(0.1) * speed
        with redirect_stdout(log):
            right = (chances.argmax(axis=1) == labels[batch].astype("float32")).mean().asscalar()
            print(
                f"step {step}: loss {loss.mean().asscalar():.3f}, accuracy {right:.2f}",
                loss.shape,
                loss.context,
            )
    return log.getvalue(), weights, str(weights[1] > 0)


@cases.each(**BOTH)
def target_network(mx, random, hybrid):
    nn, nd, x = mx.gluon.nn, mx.nd, normal(mx, random, 4, 3)
    net, target = (
        ready(mx, random, stack(mx, nn.Dense(4, "tanh"), nn.Dense(2)), hybrid, x) for _ in range(2)
    )

    def error():
        with mx.autograd.pause():
            for old, new in zip(target.collect_params().values(), net.collect_params().values()):
                old.set_data(0.7 * old.data() + 0.3 * new.data())
            best = nd.max(target(x), axis=1)
        return nd.smooth_l1(nd.pick(net(x), nd.array([0, 1, 1, 0])) - 0.9 * best - 1, scalar=1)

    return train(mx, net, error, "adadelta"), target(x)


@cases.each(**BOTH)
def style_of_an_image(mx, random, hybrid):
    nn, image = mx.gluon.nn, normal(mx, random, 1, 2, 6, 6)
    net = stack(mx, nn.ReflectionPad2D(1), nn.Conv2D(4, 3), nn.InstanceNorm(), nn.Swish(), nn.AvgPool2D())
    net.add(nn.HybridLambda(lambda F, x: F.UpSampling(x, scale=2, sample_type="nearest")), nn.GroupNorm(2))
    ready(mx, random, net, hybrid, image)
    image.attach_grad()
    with mx.autograd.record():
        features = net(image).reshape((4, -1))
        loss = (
            mx.nd.dot(features, features.T).abs().mean()
            + (image[:, :, 1:, :] - image[:, :, :-1, :]).abs().mean()
        )
    loss.backward()
    return loss, image.grad


@cases.each(hybrid=[False, True])
def double_precision_and_copies(mx, random, hybrid):
    nn, x = mx.gluon.nn, normal(mx, random, 3, 4, dtype="float64")
    net = stack(mx, nn.Dense(3, "tanh"), nn.Dense(1))
    net.cast("float64")
    ready(mx, random, net, hybrid, x)
    twins = [] if hybrid else [copy.deepcopy(net), pickle.loads(pickle.dumps(net))]
    return train(mx, net, lambda: net(x).square(), learning_rate=0.0625, steps=1)[0], [
        twin(x) for twin in twins
    ]


@cases.each(**BOTH)
def loop_inside_a_block(mx, random, hybrid):
    class Scan(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            with self.name_scope():
                self.cell = mx.gluon.rnn.GRUCell(3, input_size=2)

        def hybrid_forward(self, F, x, state):
            outputs, states = F.contrib.foreach(self.cell, x, [state])
            return outputs.sum(axis=0) + states[0]

    x, state = normal(mx, random, 4, 2, 2), normal(mx, random, 2, 3)
    net = ready(mx, random, Scan(), hybrid, x, state)
    return train(mx, net, lambda: net(x, state).square().sum(axis=1))


@cases.each()
def older_spellings(mx, random):
    x, sums = normal(mx, random, 2, 3), mx.nd.zeros((1, 3))
    mx.nd.sum(x, 0, True, False, sums)
    with mx.cpu(1), mx.name.Prefix("p_"), mx.AttrScope(lr_mult="2"):
        scopes = (
            str(mx.Context.default_ctx),
            mx.name.NameManager.current.get(None, "a"),
            mx.AttrScope.current.get(None),
        )
    return sums, mx.nd.abs(x, x), x, scopes
