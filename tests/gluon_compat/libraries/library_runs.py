"""Runs models of GluonCV, GluonNLP and GluonTS with seeded weights, on whatever `import mxnet` gives.

usage: library_runs.py ANSWERS.npz [RUN...]
"""

import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

import mxnet as mx
import numpy as np
from seeded import noise, seed_weights, seeded_input, seeded_values

RUNS = {}  # each gives a dict of arrays

# Two objects in each of six images.
BOXES = np.array([25, 25, 100, 100]) + 14 * noise("boxes", (6, 2, 4))
CLASSES = np.arange(12).reshape(6, 2, 1)
# With the statistics of so small a batch, changing the images by one part in a million moves MXNet's own
# gradients by a tenth. So the training steps keep the stored ones, as fine-tuning does.
FINE_TUNING = {"norm_kwargs": {"use_global_stats": True}}


def both_ways(name, run, *args):
    RUNS[f"{name}/imperative"] = partial(run, *args, hybridize=False)
    RUNS[f"{name}/hybridized"] = partial(run, *args, hybridize=True)


def joined(arrays):
    return np.concatenate([array.asnumpy().ravel() for array in arrays])


def weights(net):
    return [parameter for _, parameter in sorted(net._collect_params_with_prefix().items())]


def step(net, loss, optimizer, **settings):
    """What one update does. The change is compared, since beside the weights it would be too small to see."""
    learned = [parameter for parameter in weights(net) if parameter.grad_req != "null"]
    before = joined(parameter.data() for parameter in learned)
    trainer = mx.gluon.Trainer(net.collect_params(), optimizer, settings)
    loss.backward()
    gradients = joined(parameter.grad() for parameter in learned)
    trainer.step(1)
    change = joined(parameter.data() for parameter in learned) - before
    return {"loss": loss.asnumpy(), "gradients": gradients, "change": change}


def vision_model(name, shape, hybridize, **settings):
    import gluoncv

    if name.startswith(("ssd", "yolo", "center_net", "simple_pose")):
        settings["pretrained_base"] = False
    net = gluoncv.model_zoo.get_model(name, **settings)
    images = seeded_input(mx, shape)
    # Without shortcuts, the images fade from layer to layer unless the weights make up for each ReLU.
    seed_weights(mx, net, images, gain=1.4 if name.startswith(("ssd", "yolo")) else 1.0)
    net.hybridize(hybridize)
    return net, images


def one_output(name, size, hybridize):
    net, images = vision_model(name, (2, 3, size, size), hybridize)
    return {"output": net(images).asnumpy()}


def detections(outputs):
    """Ordered by class and place: rounding decides the order of nearly equal scores."""
    classes, scores, boxes = (output.asnumpy().reshape(*output.shape[:2], -1) for output in outputs)
    order = np.argsort(classes * 1e4 + boxes @ noise("place", (4, 1)), axis=1)
    found = {"classes": classes, "scores": scores, "boxes": boxes}
    return {key: np.take_along_axis(values, order, 1) for key, values in found.items()}


def detector(name, hybridize):
    net, images = vision_model(name, (2, 3, 128, 128), hybridize)
    return detections(net(images))


def exported_ssd():
    net, images = vision_model("ssd_512_mobilenet1.0_voc", (2, 3, 128, 128), hybridize=True)
    net(images)
    with tempfile.TemporaryDirectory() as folder:
        net.export(f"{folder}/ssd")
        loaded = mx.gluon.SymbolBlock.imports(
            f"{folder}/ssd-symbol.json", "data", f"{folder}/ssd-0000.params"
        )
    return detections(loaded(images))


def ssd_step(hybridize):
    from gluoncv.loss import SSDMultiBoxLoss
    from gluoncv.model_zoo.ssd.target import SSDTargetGenerator

    net, images = vision_model("ssd_512_mobilenet1.0_voc", (6, 3, 128, 128), hybridize, **FINE_TUNING)
    with mx.autograd.record():
        scores, offsets, anchors = net(images)
        with mx.autograd.pause():
            generate = SSDTargetGenerator(negative_mining_ratio=-1)
            targets = [
                generate(anchors, None, mx.nd.array(boxes[None]), mx.nd.array(classes[None]))
                for boxes, classes in zip(BOXES, CLASSES)
            ]
            class_targets, box_targets, _ = (mx.nd.concat(*parts, dim=0) for parts in zip(*targets))
        (loss,), _, _ = SSDMultiBoxLoss()(scores, offsets, class_targets, box_targets)
    answer = {"scores": scores, "offsets": offsets, "classes": class_targets, "boxes": box_targets}
    answer = {key: array.asnumpy() for key, array in answer.items()}
    return answer | step(net, loss, "sgd", learning_rate=0.1, momentum=0.9, wd=5e-4)


def yolo_step(hybridize):
    from gluoncv.model_zoo.yolo.yolo_target import YOLOV3PrefetchTargetGenerator

    net, images = vision_model("yolo3_mobilenet0.25_voc", (6, 3, 128, 128), hybridize=False, **FINE_TUNING)
    with mx.autograd.train_mode():
        _, anchors, offsets, maps, *_ = net(images[:1])
    boxes = mx.nd.array(BOXES)
    targets = YOLOV3PrefetchTargetGenerator(20)(images, maps, anchors, offsets, boxes, mx.nd.array(CLASSES))
    net.hybridize(hybridize)
    with mx.autograd.record():
        losses = mx.nd.stack(*net(images, boxes, *targets))
    return {"targets": joined(targets)} | step(net, losses, "sgd", learning_rate=0.01, momentum=0.9)


def bert_model(hybridize):
    from gluonnlp.model import BERTEncoder, BERTModel

    encoder = BERTEncoder(num_layers=2, units=32, hidden_size=64, max_length=16, num_heads=4, dropout=0.0)
    net = BERTModel(encoder, vocab_size=50, token_type_vocab_size=2, units=32, embed_size=32)
    random = np.random.RandomState(0)
    tokens, types, masked = random.randint(50, size=(3, 12)), random.randint(2, size=(3, 12)), [[1, 4]] * 3
    inputs = [mx.nd.array(values) for values in (tokens, types, [12, 7, 9], masked)]
    seed_weights(mx, net, *inputs)
    net.hybridize(hybridize)
    return net, inputs


def bert(hybridize):
    net, inputs = bert_model(hybridize)
    names = ("sequence", "pooled", "next sentence", "masked words")
    return {name: output.asnumpy() for name, output in zip(names, net(*inputs))}


def bert_step(hybridize):
    net, inputs = bert_model(hybridize)
    entropy = mx.gluon.loss.SoftmaxCELoss()
    with mx.autograd.record():
        _, _, next_sentence, words = net(*inputs)
        loss = entropy(next_sentence, mx.nd.array([0, 1, 1])) + entropy(words, inputs[0][:, :2])
    # With the default epsilon, Adam turns the rounding error in a gradient of zero into a full step.
    return step(net, loss, "bertadam", learning_rate=0.01, epsilon=1e-3, wd=0.01)


def transformer(hybridize):
    from gluonnlp.model import TransformerEncoder

    net = TransformerEncoder(num_layers=2, units=32, hidden_size=64, max_length=16, num_heads=4)
    inputs = seeded_input(mx, (3, 12, 32)), None, mx.nd.array([12, 7, 9])
    seed_weights(mx, net, *inputs)
    net.hybridize(hybridize)
    return {"output": net(*inputs)[0].asnumpy()}


class SeededWeights(mx.init.Initializer):
    def _init_weight(self, name, array):
        array[:] = seeded_values("weight", array.shape)


def forecaster(name, settings, hybridize):
    import gluonts.mx
    from gluonts.dataset.common import ListDataset
    from gluonts.model.predictor import Predictor
    from gluonts.mx.trainer.callback import TrainingHistory

    waves = 5 + np.sin(np.arange(120) * np.pi / 12 + np.arange(4)[:, None]) + 0.1 * noise("series", (4, 120))
    series = ListDataset([{"start": "2020-01-01", "target": wave} for wave in waves], freq="h")
    history = TrainingHistory()
    trainer = gluonts.mx.Trainer(
        epochs=3,
        num_batches_per_epoch=4,
        learning_rate=0.01,
        init=SeededWeights(),
        hybridize=hybridize,
        callbacks=[history],
    )
    np.random.seed(0)  # GluonTS cuts its training windows with numpy
    predictor = getattr(gluonts.mx, name)(
        prediction_length=6, batch_size=8, trainer=trainer, **settings
    ).train(series)

    def forecast(predictor):
        mx.random.seed(0)
        return np.stack([one.samples for one in predictor.predict(series, num_samples=400)])

    samples = forecast(predictor)
    assert samples.shape == (4, 400, 6)
    as_graph = predictor.as_symbol_block_predictor(dataset=series)
    for saved in (predictor, as_graph):
        with tempfile.TemporaryDirectory() as folder:
            expected = forecast(saved)
            saved.serialize(Path(folder))
            np.testing.assert_allclose(forecast(Predictor.deserialize(Path(folder))), expected, atol=1e-3)
    return {
        "losses": np.array(history.loss_history),
        "weights": joined(parameter.data() for parameter in weights(predictor.prediction_net)),
        "sampled median": np.median(samples, axis=1),
    }


for model, size in [
    ("cifar_resnet20_v1", 32),
    ("resnet18_v1b", 224),
    ("mobilenetv3_small", 224),
    ("resnest14", 224),
    ("simple_pose_resnet18_v1b", 128),
]:
    both_ways(model, one_output, model, size)
for model in ("ssd_512_mobilenet1.0_voc", "yolo3_mobilenet0.25_voc", "center_net_resnet18_v1b_voc"):
    both_ways(model, detector, model)
RUNS["exported_ssd"] = exported_ssd
for run in (ssd_step, yolo_step, bert, bert_step, transformer):
    both_ways(run.__name__, run)
both_ways("deepar", forecaster, "DeepAREstimator", {"freq": "h", "num_cells": 16, "dropout_rate": 0.0})
both_ways("feed_forward", forecaster, "SimpleFeedForwardEstimator", {})


def main(path, *names):
    answers, failed = {}, []
    for name in names or RUNS:
        try:
            answers |= {f"{name}:{key}": values for key, values in RUNS[name]().items()}
        except Exception:
            traceback.print_exc()
            failed.append(name)
    np.savez(path, **answers)
    sys.exit(f"these runs failed: {failed}" if failed else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
