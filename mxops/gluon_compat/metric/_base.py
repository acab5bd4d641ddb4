"""What every metric has, and the metrics that are made of others or of a function."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy
import torch

from mxops.gluon_compat import registry
from mxops.gluon_compat.ndarray._array import NDArray

Names = Sequence[str] | None


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    """Raises ValueError unless the lengths, or the shapes, agree. `wrap` puts a lone array in a list."""
    label_size, pred_size = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if label_size != pred_size:
        raise ValueError(f"expected labels and predictions of one size, got {label_size} and {pred_size}")
    return (listed(labels), listed(preds)) if wrap else (labels, preds)


def listed(arrays: Any) -> Any:
    return [arrays] if isinstance(arrays, NDArray) else arrays


def read(array: NDArray) -> numpy.ndarray:
    """The values, which may share the array's memory. Half types are widened."""
    if array.__class__ is not NDArray:
        return array.asnumpy()
    tensor = array._tensor
    if tensor.dtype is torch.float16 or tensor.dtype is torch.bfloat16:
        tensor = tensor.float()
    return tensor.numpy(force=True)


def read_pairs(labels: Any, preds: Any) -> list[tuple[numpy.ndarray, numpy.ndarray]]:
    pairs = zip(*check_label_shapes(labels, preds, True), strict=True)
    return [(read(label), read(pred)) for label, pred in pairs]


def _select(arrays: Mapping[str, Any], names: Names) -> list[Any]:
    return list(arrays.values()) if names is None else [arrays[name] for name in names]


def _mean(total: Any, count: Any) -> Any:
    """A Python float, unless a subclass keeps arrays."""
    if count == 0:
        return math.nan
    mean = total / count
    return float(mean) if isinstance(mean, numpy.generic) else mean


def _by_name(names: Any, values: Any) -> list[tuple[str, Any]]:
    return list(zip(*(part if isinstance(part, list) else [part] for part in (names, values)), strict=False))


class EvalMetric:
    """A subclass's `update` adds to `sum_metric` and `num_inst`, and `get` divides the one by the other.

    With `has_global_stats=True` it also adds to `global_sum_metric` and `global_num_inst`, which
    `reset_local` leaves alone.
    """

    sum_metric: Any
    num_inst: Any
    global_sum_metric: Any
    global_num_inst: Any

    def __init__(
        self, name: Any, output_names: Names = None, label_names: Names = None, **kwargs: Any
    ) -> None:
        self.name = str(name)
        self.output_names, self.label_names = output_names, label_names
        self._has_global_stats = kwargs.pop("has_global_stats", False)
        self._kwargs = kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """What `create` needs to make this metric again."""
        names = {"name": self.name, "output_names": self.output_names, "label_names": self.label_names}
        return self._kwargs | {"metric": type(self).__name__} | names

    def update(self, labels: Any, preds: Any) -> None:
        """Takes in a batch, as lists of arrays."""
        raise NotImplementedError(f"{type(self).__name__} does not define update")

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """`update` with the arrays that `label_names` and `output_names` choose, or with all."""
        self.update(_select(label, self.label_names), _select(pred, self.output_names))

    def _add_to_both(self, total: Any, count: int) -> None:
        self.sum_metric += total
        self.num_inst += count
        self.global_sum_metric += total
        self.global_num_inst += count

    def reset(self) -> None:
        self.num_inst, self.sum_metric = 0, 0.0
        self.global_num_inst, self.global_sum_metric = 0, 0.0

    def reset_local(self) -> None:
        self.num_inst, self.sum_metric = 0, 0.0

    def get(self) -> tuple[Any, Any]:
        """The name, and the value since the last reset of either kind. It is NaN before any update."""
        return self.name, _mean(self.sum_metric, self.num_inst)

    def get_global(self) -> tuple[Any, Any]:
        """The name, and the value since the last `reset`."""
        if not self._has_global_stats:
            return self.get()
        return self.name, _mean(self.global_sum_metric, self.global_num_inst)

    def get_name_value(self) -> list[tuple[str, Any]]:
        return _by_name(*self.get())

    def get_global_name_value(self) -> list[tuple[str, Any]]:
        return _by_name(*self.get_global()) if self._has_global_stats else self.get_name_value()


register = registry.get_register_func(EvalMetric, "metric")
alias = registry.get_alias_func(EvalMetric, "metric")
_create = registry.get_create_func(EvalMetric, "metric")


def create(metric: Any, *args: Any, **kwargs: Any) -> Any:
    """A metric from a name, a config, a function of numpy labels and predictions, or a list of those."""
    if isinstance(metric, list):
        return CompositeEvalMetric([create(part, *args, **kwargs) for part in metric])
    return CustomMetric(metric, *args, **kwargs) if callable(metric) else _create(metric, *args, **kwargs)


def _joined(results: Iterable[tuple[Any, Any]]) -> tuple[list[str], list[Any]]:
    names: list[str] = []
    values: list[Any] = []
    for name, value in results:
        names += [name] if isinstance(name, str) else name
        values += value if isinstance(value, Iterable) else [value]
    return names, values


@register
@alias("composite")
class CompositeEvalMetric(EvalMetric):
    """Several metrics that are updated together. `get` gives a list of names and a list of values."""

    def __init__(
        self,
        metrics: Iterable[Any] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.metrics: list[EvalMetric] = []
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self.metrics = [create(metric) for metric in metrics or ()]  # afterwards, so that they are not reset

    def add(self, metric: Any) -> None:
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        if not -len(self.metrics) <= index < len(self.metrics):
            raise ValueError(f"expected the index of one of the {len(self.metrics)} metrics, got {index}")
        return self.metrics[index]

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def update_dict(self, labels: Mapping[str, Any], preds: Mapping[str, Any]) -> None:
        labels, preds = (
            {key: array for key, array in arrays.items() if names is None or key in names}
            for arrays, names in ((labels, self.label_names), (preds, self.output_names))
        )
        for metric in self.metrics:
            metric.update_dict(labels, preds)

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def get(self) -> tuple[list[str], list[Any]]:
        return _joined(metric.get() for metric in self.metrics)

    def get_global(self) -> tuple[list[str], list[Any]]:
        return _joined(metric.get_global() for metric in self.metrics)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"metrics": [metric.get_config() for metric in self.metrics]}


@register
class CustomMetric(EvalMetric):
    """The mean of `feval(label, pred)`, which takes numpy arrays and gives a value or (sum, count)."""

    def __init__(
        self,
        feval: Callable[..., Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if name is None:
            name = f"custom({feval.__name__})" if "<" in feval.__name__ else feval.__name__
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self._feval, self._allow_extra_outputs = feval, allow_extra_outputs

    def update(self, labels: Any, preds: Any) -> None:
        if not self._allow_extra_outputs:
            labels, preds = check_label_shapes(labels, preds, True)
        for label, pred in zip(labels, preds, strict=False):
            result = self._feval(label.asnumpy(), pred.asnumpy())
            total, count = result if isinstance(result, tuple) else (result, 1)
            self._add_to_both(total.item() if isinstance(total, numpy.generic) else total, count)

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError("a CustomMetric holds a function, so it has no config")


def np(numpy_feval: Callable[..., Any], name: str | None = None, allow_extra_outputs: bool = False) -> Any:
    """A `CustomMetric` of this function."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)
