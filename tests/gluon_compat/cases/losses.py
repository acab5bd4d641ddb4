import numpy as np

from differential import Cases, given, head_gradients, integers, normal, uniform

cases = Cases()


def add(subject, *inputs, modes=(False, True), **settings):
    """Compares the loss and the gradients of its inputs. An input of None is left out."""
    title = ",".join(item.text if item else "None" for item in inputs)

    def Loss(mx, random, subject, on, hybrid, **settings):
        loss = getattr(mx.gluon.loss, subject)(**settings)
        loss.hybridize(hybrid)
        arrays = [item and item.make(mx, random) for item in inputs]
        variables = [array for array, item in zip(arrays, inputs) if item and item.differentiable]
        for array in variables:
            array.attach_grad()
        with mx.autograd.record():
            result = loss(*arrays)
        result.backward(*head_gradients(mx, random, [result]))
        return repr(loss), result, [array.grad for array in variables]

    cases.each({"subject": subject, "on": title} | settings, hybrid=modes)(Loss)


def classes(count, *shape):
    return integers(0, count, *shape).constant()


PRED, ROW_WEIGHTS = normal(3, 4), uniform(0, 2, 3, 1)
SIGNS = given([[1, -1, 1, 1], [-1, -1, 1, -1], [1, 1, -1, 1]])
CHANCES = uniform(0.05, 0.95, 3, 4)

for subject in (
    "L2Loss",
    "L1Loss",
    "HuberLoss",
    "HingeLoss",
    "SquaredHingeLoss",
    "LogisticLoss",
    "SigmoidBinaryCrossEntropyLoss",
    "PoissonNLLLoss",
):
    add(subject, PRED, SIGNS)
    add(subject, PRED, uniform(0, 1, 12), ROW_WEIGHTS, weight=0.3)
    add(subject, normal(2, 3, 2), normal(2, 3, 2), batch_axis=1)
    add(subject, normal(4), normal(4, 1))
    add(subject, PRED.astype("float64"), SIGNS.astype("float64"))
    add(subject, given([[0, 1, -1, 40, -40]]), given([[0, 1, 1, -1, 1]]))  # the corners
    add(subject, PRED, normal(3, 5), modes=[True])
    add(subject, PRED, SIGNS.astype("float64"), modes=[False])
add("L1Loss", PRED, SIGNS, weight="heavy")
add("L2Loss", PRED, normal(3, 5), modes=[False])
add("HuberLoss", PRED, SIGNS, rho=0.4)
add("HingeLoss", PRED, SIGNS, margin=0.3)
add("SquaredHingeLoss", PRED, SIGNS, margin=2)
add("LogisticLoss", PRED, classes(2, 3, 4), label_format="binary")
add("LogisticLoss", PRED, SIGNS, label_format="other", modes=[False])

for from_sigmoid, pred in ((False, PRED), (True, CHANCES)):
    add("SigmoidBCELoss", pred, CHANCES, from_sigmoid=from_sigmoid)
    add("SigmoidBCELoss", pred, CHANCES, None, uniform(0, 3, 1, 4), from_sigmoid=from_sigmoid)
    add("SigmoidBCELoss", pred, CHANCES, ROW_WEIGHTS, uniform(0, 3, 3, 4), from_sigmoid=from_sigmoid)
add("SigmoidBCELoss", given([[0, 0, 1, 1]]), given([[0, 1, 0, 1]]).constant(), from_sigmoid=True)
add("SigmoidBCELoss", given([[0, 0, 50, -50]]), given([[0, 1, 0, 1]]), None, given([[2, 2, 2, 2]]))

for subject in ("SoftmaxCrossEntropyLoss", "SoftmaxCELoss"):
    add(subject, PRED, classes(4, 3))
for dtype in ("int32", "int64", "uint8", "float64"):
    add("SoftmaxCELoss", PRED, classes(4, 3).astype(dtype))
add("SoftmaxCELoss", normal(5, 4), integers(0, 4, 5))
add("SoftmaxCELoss", PRED.astype("float64"), classes(4, 3), weight=2.5, axis=1)
add("SoftmaxCELoss", PRED.astype("float16"), classes(4, 3))
add("SoftmaxCELoss", PRED, given([-1, 7, 1.8]).constant())
add("SoftmaxCELoss", PRED, classes(4, 3, 1), ROW_WEIGHTS)
add("SoftmaxCELoss", PRED, classes(4, 3), from_logits=True)
add("SoftmaxCELoss", PRED, classes(3, 4), axis=0, batch_axis=1)
add("SoftmaxCELoss", PRED, classes(4, 2))
add("SoftmaxCELoss", normal(2, 3, 4), classes(4, 2, 3), uniform(0, 1, 2, 3, 1))
add("SoftmaxCELoss", normal(2, 3, 2, 2), classes(3, 2, 2, 2), axis=1)
add("SoftmaxCELoss", PRED, CHANCES, sparse_label=False)
add("SoftmaxCELoss", normal(2, 3, 2), uniform(0, 1, 12), sparse_label=False, axis=1)

add("KLDivLoss", PRED, CHANCES)
add("KLDivLoss", PRED, CHANCES, ROW_WEIGHTS, from_logits=False, weight=2)
add("KLDivLoss", normal(2, 3, 2), uniform(0, 1, 2, 3, 2), from_logits=False, axis=1, batch_axis=1)
add("KLDivLoss", normal(1, 3), given([[0, 1, 0]]).constant())

WORDS = np.array([[1, 0, -1], [2, 2, 1]])
STEPS, LETTERS = given([4, 6]).constant(), given([1, 3]).constant()
add("CTCLoss", normal(2, 6, 4), given(WORDS).constant())
add("CTCLoss", normal(6, 2, 4), given(WORDS.T).constant(), layout="TNC", label_layout="TN", weight=0.5)
add("CTCLoss", normal(2, 6, 4), given(WORDS).constant(), STEPS)
add("CTCLoss", normal(2, 6, 4), given(WORDS).constant(), STEPS, LETTERS, uniform(0, 1, 2))
add("CTCLoss", normal(2, 6, 4), given(WORDS).constant(), layout="NCT", modes=[False])
add("CTCLoss", normal(2, 6, 4), given(WORDS).constant(), label_layout="T", modes=[False])

add("TripletLoss", PRED, normal(3, 4), normal(12))
add("TripletLoss", PRED, normal(3, 4), normal(3, 4), margin=3, weight=0.5, batch_axis=1)

add("PoissonNLLLoss", CHANCES, integers(0, 5, 3, 4), from_logits=False)


@cases.each(from_logits=[True, False])
def PoissonNLLLoss__full(mx, random, from_logits):
    """MXNet can neither record nor hybridize this form."""
    loss = mx.gluon.loss.PoissonNLLLoss(from_logits=from_logits, compute_full=True)
    return loss(CHANCES.make(mx, random), uniform(0.2, 5, 3, 4).make(mx, random))


ALIKE = given([1, -1, -1, 0, 1]).constant()
add("CosineEmbeddingLoss", normal(5, 3), normal(5, 3), ALIKE)
add("CosineEmbeddingLoss", normal(15), normal(5, 3), ALIKE, uniform(0, 1, 5, 1), margin=-0.6, weight=2)
add("CosineEmbeddingLoss", normal(2, 2, 3), normal(2, 2, 3), given([[1, -1], [-1, 1]]).constant())

add("SDMLLoss", PRED, normal(3, 4), modes=[False])
add("SDMLLoss", PRED, normal(3, 4), smoothing_parameter=0.1, weight=3, modes=[False])
add("SDMLLoss", PRED, normal(2, 4), modes=[False])
add("Loss", PRED, weight=None, batch_axis=0)
