"""Differential cases for mx.np, each an expression over named inputs. It needs no torch."""

import re
from dataclasses import replace
from functools import partial

import numpy as onp

from differential import Case, Cases, given, integers, normal, summary, uniform

NAN, INF = float("nan"), float("inf")
INPUTS = {
    "s": uniform(0.5, 2),
    "v": normal(3),
    "w": normal(4),
    "p": uniform(0.1, 0.9, 2, 3),
    "q": uniform(1.1, 3, 2, 3),
    "a": normal(2, 3),
    "b": normal(2, 3),
    "c": normal(3, 4),
    "t": normal(2, 3, 4),
    "one": normal(1, 3, 1),
    "empty": normal(0, 3),
    "sq": replace(normal(3, 3), draw=lambda random: random.randn(3, 3) + 3 * onp.eye(3)),
    "sqs": replace(normal(2, 3, 3), draw=lambda random: random.randn(2, 3, 3) + 3 * onp.eye(3)),
    "spd": given([[4, 1, 0.5], [1, 3, 0.2], [0.5, 0.2, 2]]),
    "image": uniform(0, 1, 2, 2, 5, 5),
    "odd": given([NAN, INF, -INF, 0, -1.5, 2.5]).constant(),
    "h": uniform(0.5, 2, 2, 3).astype("float16"),
    "d": uniform(0.5, 2, 2, 3).astype("float64"),
    "i": integers(-4, 5, 2, 3).astype("int32"),
    "j": integers(1, 5, 2, 3).astype("int32"),
    "long": integers(1, 5, 2, 3).astype("int64"),
    "byte": integers(1, 9, 2, 3).astype("uint8"),
    "at": given([2, 0, 2, 1]).astype("int64"),
    "rows": given([1, 0]).constant(),
    "m": given([[1, 0, 1], [0, 0, 1]]).astype("bool"),
    "n": given([[1, 1, 0], [0, 1, 1]]).astype("bool"),
}


BEYOND_MXNET = {}


def split(texts):
    return [text.strip() for text in re.split(r"\n| ;; ", texts) if text.strip()]


def names_in(text):
    return [name for name in INPUTS if re.search(rf"(?<![\w.'=]){name}\b(?!['=])|=\s?{name}\b(?!')", text)]


def make_inputs(mx, random, text):
    return {name: mx.np.array(INPUTS[name].draw(random), dtype=INPUTS[name].dtype) for name in names_in(text)}


def evaluate(text, np, npx, inputs):
    *statements, last = text.split("; ")
    scope = {"np": np, "npx": npx, "onp": onp, "inf": INF, **inputs}
    exec("\n".join(statements), scope)
    return eval(last, scope)


def answer_of(mx, random, text, grad, call=None):
    """`call(*inputs)` stands in for the expression."""
    with mx.np_shape(), mx.np_array():
        inputs = make_inputs(mx, random, text)
        variables = [
            x for k, x in inputs.items() if grad and INPUTS[k].differentiable and x.dtype.kind == "f"
        ]
        for variable in variables:
            variable.attach_grad()
        with mx.autograd.record(False) if variables else mx.autograd.pause():
            result = call(*inputs.values()) if call else evaluate(text, mx.np, mx.npx, inputs)
        parts = list(result) if isinstance(result, (list, tuple)) else [result]
        answer = {"result": summary(mx, parts), "kinds": [type(part).__name__ for part in parts]}
        if variables:
            weights = [mx.np.array(random.uniform(0.5, 1.5, part.shape), dtype=part.dtype) for part in parts]
            mx.autograd.backward(parts, weights)
            answer["gradients"] = summary(mx, [variable.grad for variable in variables])
        return answer


def as_block(mx, text):
    class Expression(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, *inputs):
            return evaluate(text, F.np, F.npx, dict(zip(names_in(text), inputs)))

    block = Expression()
    block.hybridize()
    return block


class NumpyCases(Cases):
    def without(self, reason, texts):
        """Drops cases that MXNet gets wrong or cannot run. test_numpy.py holds those against numpy."""
        pattern = re.compile("|".join(re.escape(text).replace(r"\*\*\*", ".*") for text in split(texts)))
        dropped = {name: self.pop(name) for name in list(self) if pattern.fullmatch(name)}
        assert dropped, reason
        BEYOND_MXNET.update(dropped)

    def calls(self, texts, grad=True, graph=True, looseness=1, **choices):
        """Expressions, on lines or between ' ;; '. Each of `choices[name]` stands for `{name}`.

        With `graph`, the hybridized form has to give the same answers.
        """
        pending = split(texts)
        for key, values in choices.items():
            words = values.split() if isinstance(values, str) else list(map(repr, values))
            pending = list({text.replace(f"{{{key}}}", word): 0 for text in pending for word in words})
        for text in dict.fromkeys(pending):
            run = partial(answer_of, text=text, grad=grad)
            self._add(text, Case("", run, looseness, numpy_text=text if graph and names_in(text) else None))
