"""Gradient descent with one rate for all of a weight's values."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from mxops.gluon_compat._operators.classic import _update_rules as rules
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.optimizer._base import Index, Optimizer
from mxops.gluon_compat.optimizer._ruled import (
    MasterAware,
    RuledOptimizer,
    Step,
    aggregation_size,
    zeros_like,
)


def _norm(array: NDArray) -> torch.Tensor:
    values = array._tensor if array.stype == "default" else array._parts()[0]
    return torch.linalg.vector_norm(values, dtype=torch.promote_types(values.dtype, torch.float32))


class _Momentum(MasterAware):
    _count_and_rate = MasterAware._count_and_rate_all

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lazy_update = momentum, lazy_update
        self.aggregate_num = aggregation_size(4)

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return zeros_like(weight, weight.stype if self.lazy_update else "default") if self.momentum else None

    def _is_lazy(self, weight: NDArray, has_master: bool, wd: float) -> bool:
        return self.lazy_update and not has_master

    def _step(self, lr: float, wd: float, t: int) -> Step:
        return rules.sgd, self._settings(lr=lr, wd=wd, momentum=float(self.momentum))


@Optimizer.register
class SGD(_Momentum):
    """state = momentum * state - lr * (clip(grad) + wd * weight); weight += state.

    With `lazy_update`, a row-sparse gradient leaves the rows that it does not store alone.
    """


@Optimizer.register
class ccSGD(SGD):
    """An old name of SGD."""


@Optimizer.register
class LARS(_Momentum):
    """SGD in which a weight's rate is multiplied by eta * |weight| / (|grad| + wd * |weight| + eps).

    Weights that `param_idx2name` names as a gamma, beta or bias keep the plain rate.
    """

    _groups_weights = False
    _decaying_names = ("_weight",)

    def __init__(
        self,
        momentum: float = 0.0,
        lazy_update: bool = True,
        eta: float = 0.001,
        eps: float = 0,
        momentum_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(momentum, lazy_update, **kwargs)
        self.momentum_correction, self.eta, self.eps = momentum_correction, eta, eps
        self.skip = 0
        self.last_lr: Any = None
        self.cur_lr: Any = None

    def _get_lrs(self, indices: Any) -> list[float]:
        rate = self.learning_rate
        self.last_lr, self.cur_lr = rate if self.cur_lr is None else self.cur_lr, rate
        return super()._get_lrs(indices)

    def _adapt(self, index: Index, weight: NDArray, grad: NDArray, lr: float, wd: float) -> float:
        if self.idx2name.get(index, str(index)).endswith(("gamma", "beta", "bias")):
            return lr
        grad_norm = _norm(grad) * abs(self.rescale_grad)
        return lr * rules.lars_ratio(_norm(weight), grad_norm, wd, self.eta, self.eps).item()

    def _step(self, lr: float, wd: float, t: int) -> Step:
        correction = self.cur_lr / self.last_lr if self.momentum_correction and self.last_lr else 1
        return rules.sgd, self._settings(lr=lr, wd=wd, momentum=float(self.momentum * correction))


@Optimizer.register
class LBSGD(RuledOptimizer):
    """SGD on the mean of `batch_scale` gradients, at a rate that warms up to `batch_scale` times its own.

    The `warmup_strategy` is 'linear', 'power2' or 'sqrt'; 'lars' sets each weight's rate from its norm.
    """

    def __init__(
        self,
        momentum: float = 0.0,
        multi_precision: bool = False,
        warmup_strategy: str = "linear",
        warmup_epochs: int = 5,
        batch_scale: int = 1,
        updates_per_epoch: int = 32,
        begin_epoch: int = 0,
        num_epochs: int = 60,
        **kwargs: Any,
    ) -> None:
        super().__init__(multi_precision=multi_precision, **kwargs)
        self.momentum = momentum
        self.warmup_strategy, self.warmup_epochs = warmup_strategy, warmup_epochs
        self.batch_scale, self.updates_per_epoch = batch_scale, updates_per_epoch
        self.init_updates, self.num_epochs = begin_epoch * updates_per_epoch, num_epochs
        self.lbmult = 1
        self.cumgrads: dict[Index, dict[str, Any]] = {}
        self.adaptive, self.admult = False, 1

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return zeros_like(weight, weight.stype) if self.momentum else None

    def _is_lazy(self, weight: NDArray, has_master: bool, wd: float) -> bool:
        return True

    def _warmup_multiplier(self, count: int) -> float:
        length = self.warmup_epochs * self.updates_per_epoch
        if count >= length:
            return self.batch_scale
        power = {"linear": 1, "power2": 2, "sqrt": 0.5}.get(self.warmup_strategy)
        return 1 + (self.batch_scale - 1) * (count / length) ** power if power and length > 1 else 1

    def _update_impl(
        self, indices: Any, weights: Any, grads: Any, states: Any, multi_precision: bool = False
    ) -> None:
        index, weight, grad = indices, weights, grads
        lr, wd = self._get_lr(index), self._get_wd(index)  # before counting, so a schedule starts at 0
        self._update_count(index)
        gathered = self.cumgrads.setdefault(index, {"cum_grad": 0, "num_cums": self.init_updates})
        earlier = gathered["cum_grad"]
        total = grad + earlier if isinstance(earlier, NDArray) else grad.copy()
        gathered.update(cum_grad=total, num_cums=gathered["num_cums"] + 1)
        if gathered["num_cums"] % self.batch_scale:
            return
        gathered["cum_grad"] = 0
        total = total / self.batch_scale
        if self.warmup_strategy == "lars":
            weight_square, grad_square = _norm(weight).item() ** 2, _norm(total).item() ** 2
            lr *= min(max(math.sqrt(weight_square / (grad_square + wd * weight_square + 1e-18)), 0.01), 100)
        else:
            lr *= self._warmup_multiplier(gathered["num_cums"])
        self._apply([index], [weight], [total], [states], [lr], [wd], multi_precision)

    def _step(self, lr: float, wd: float, t: int) -> Step:
        return rules.sgd, self._settings(lr=lr, wd=wd, momentum=float(self.momentum))


@Optimizer.register
class NAG(MasterAware):
    """SGD with Nesterov's momentum."""

    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return zeros_like(weight) if self.momentum else None

    def _is_lazy(self, weight: NDArray, has_master: bool, wd: float) -> bool:
        return not self.momentum and not has_master

    def _step(self, lr: float, wd: float, t: int) -> Step:
        return rules.nag, self._settings(lr=lr, wd=wd, momentum=float(self.momentum))


@Optimizer.register
class Signum(RuledOptimizer):
    """Steps by the sign of the momentum. `wd_lh` is weight decay that stays outside the sign."""

    def __init__(
        self, learning_rate: float = 0.01, momentum: float = 0.9, wd_lh: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.momentum, self.wd_lh = momentum, wd_lh

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return zeros_like(weight, weight.stype) if self.momentum else None

    def _step(self, lr: float, wd: float, t: int) -> Step:
        return rules.signum, self._settings(lr=lr, wd=wd, momentum=self.momentum, wd_lh=self.wd_lh)


@Optimizer.register
class DCASGD(RuledOptimizer):
    """SGD that adds lamda * grad^2 * (weight - previous weight) to a gradient, to make up for its delay."""

    _state_is_pair = True

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum
        self.weight_previous: dict[Index, NDArray] = {}
        self.lamda = lamda

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return zeros_like(weight) if self.momentum else None, weight.copy()

    def _step(self, lr: float, wd: float, t: int) -> Step:
        return rules.dcasgd, self._settings(lr=lr, wd=wd, momentum=self.momentum, lamda=self.lamda)


@Optimizer.register
class SGLD(RuledOptimizer):
    """Langevin dynamics: half a step of SGD, plus normal noise whose variance is the learning rate."""

    def _step(self, lr: float, wd: float, t: int) -> Step:
        return rules.sgld, self._settings(lr=lr, wd=wd)

    def _last_settings(self, indices: Sequence[Index]) -> object:
        return None  # the noise has its say too


@Optimizer.register
class Test(Optimizer):
    """Adds the scaled gradient to the weight, and keeps the result as its state."""

    __test__ = False  # for pytest

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return zeros_like(weight, dtype="float32")

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        weight[:] = weight + grad * self.rescale_grad
        state[:] = weight
