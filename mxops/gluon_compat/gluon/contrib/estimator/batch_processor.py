"""What an estimator does with one batch."""

from typing import Any

from mxops.gluon_compat import autograd
from mxops.gluon_compat.gluon.utils import split_and_load

__all__ = ["BatchProcessor"]


class BatchProcessor:
    """Both methods give the data, labels, predictions and losses, each in a list by context."""

    def _get_data_and_label(self, batch: Any, ctx: Any, batch_axis: int = 0) -> tuple[list[Any], list[Any]]:
        return split_and_load(batch[0], ctx, batch_axis), split_and_load(batch[1], ctx, batch_axis)

    def evaluate_batch(self, estimator: Any, val_batch: Any, batch_axis: int = 0) -> tuple[Any, ...]:
        data, labels = self._get_data_and_label(val_batch, estimator.context, batch_axis)
        predictions = list(map(estimator.val_net, data))
        return data, labels, predictions, list(map(estimator.val_loss, predictions, labels))

    def fit_batch(self, estimator: Any, train_batch: Any, batch_axis: int = 0) -> tuple[Any, ...]:
        """It leaves the gradients for `GradientUpdateHandler`."""
        data, labels = self._get_data_and_label(train_batch, estimator.context, batch_axis)
        with autograd.record():
            predictions = list(map(estimator.net, data))
            losses = list(map(estimator.loss, predictions, labels))
        for loss in losses:
            loss.backward()
        return data, labels, predictions, losses
