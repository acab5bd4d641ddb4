"""Optimizers that scale each value's step by the history of its gradient."""

import math
from typing import Any

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.classic import _update_rules as rules
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.optimizer._base import Index, Optimizer
from mxops.gluon_compat.optimizer._ruled import (
    MasterAware,
    RuledOptimizer,
    Step,
    aggregation_size,
    at_least_float32,
    zeros_like,
)


def _zeros(count: int, weight: NDArray, stype: str = "default", dtype: Any = None) -> tuple[NDArray, ...]:
    return tuple(zeros_like(weight, stype, dtype) for _ in range(count))


class _TwoMoments(RuledOptimizer):
    _state_is_pair = True

    def __init__(self, beta1: float, beta2: float, epsilon: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return _zeros(2, weight)

    def _settings(self, **settings: Any) -> dict[str, Any]:
        return super()._settings(beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon, **settings)


@Optimizer.register
class Adam(_TwoMoments):
    """weight -= lr * sqrt(1 - beta2^t) / (1 - beta1^t) * mean / (sqrt(variance) + epsilon).

    The moments are those of clip(grad + wd * weight). With `lazy_update`, a row-sparse gradient leaves the
    rows that it does not store alone.
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.lazy_update = lazy_update

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return _zeros(2, weight, weight.stype if self.lazy_update else "default")

    def _is_lazy(self, weight: NDArray, has_master: bool, wd: float) -> bool:
        return self.lazy_update

    def _step(self, lr: float, wd: float, t: int) -> Step:
        return rules.adam, self._settings(lr=lr * math.sqrt(1 - self.beta2**t) / (1 - self.beta1**t), wd=wd)


@Optimizer.register
class Nadam(_TwoMoments):
    """Adam with Nesterov's momentum. As in MXNet, `m_schedule` advances with every weight's update."""

    _groups_weights = False

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.schedule_decay, self.m_schedule = schedule_decay, 1.0

    def _step(self, lr: float, wd: float, t: int) -> Step:
        now, then = (self.beta1 * (1 - 0.5 * 0.96 ** (step * self.schedule_decay)) for step in (t, t + 1))
        self.m_schedule *= now
        grad_share, mean_share = (1 - now) / (1 - self.m_schedule), then / (1 - self.m_schedule * then)
        return rules.nadam, self._settings(lr=lr, wd=wd, t=t, grad_share=grad_share, mean_share=mean_share)


@Optimizer.register
class FTML(_TwoMoments):
    """Follow the moving leader."""

    def __init__(
        self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any
    ) -> None:
        super().__init__(beta1, beta2, epsilon, **kwargs)

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return _zeros(3, weight)

    def _step(self, lr: float, wd: float, t: int) -> Step:
        return rules.ftml, self._settings(lr=lr, wd=wd, t=t)


@Optimizer.register
class LAMB(_TwoMoments, MasterAware):
    """Adam's direction, scaled to the weight's own norm, which is first held between the bounds."""

    _master_last = False

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.lower_bound, self.upper_bound, self.bias_correction = lower_bound, upper_bound, bias_correction
        self.aggregate_num = max(1, min(45, aggregation_size(45)))

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return _zeros(2, weight, weight.stype)

    def _step(self, lr: float, wd: float, t: int) -> Step:
        bounds = {"lower_bound": self.lower_bound or -1, "upper_bound": self.upper_bound or -1}
        return rules.lamb, self._settings(lr=lr, wd=wd, t=t, bias_correction=self.bias_correction, **bounds)


@Optimizer.register
class Adamax(RuledOptimizer):
    """Adam with a decaying maximum of |grad| in place of the root of the variance."""

    _state_is_pair = True

    def __init__(
        self, learning_rate: float = 0.002, beta1: float = 0.9, beta2: float = 0.999, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2 = beta1, beta2

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return _zeros(2, weight)

    def _step(self, lr: float, wd: float, t: int) -> Step:
        lr /= 1 - self.beta1**t
        return rules.adamax, self._settings(lr=lr, wd=wd, beta1=self.beta1, beta2=self.beta2)


@Optimizer.register
class AdaGrad(RuledOptimizer):
    """history += grad^2; weight -= lr * (grad / sqrt(history + eps) + wd * weight)."""

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return zeros_like(weight, weight.stype, at_least_float32(weight))

    def _is_lazy(self, weight: NDArray, has_master: bool, wd: float) -> bool:
        if wd:
            raise MXNetError(f"AdaGrad: expected wd=0 with a row_sparse gradient, got {wd}")
        return True

    def _step(self, lr: float, wd: float, t: int) -> Step:
        return rules.adagrad, self._settings(lr=lr, wd=wd, epsilon=self.float_stable_eps)


@Optimizer.register
class GroupAdaGrad(RuledOptimizer):
    """AdaGrad with one history for each row of a matrix, and no weight decay."""

    def __init__(self, eps: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def create_state(self, index: Index, weight: NDArray) -> Any:
        if len(weight.shape) != 2:
            raise AssertionError(f"GroupAdaGrad: expected a matrix, got the shape {weight.shape}")
        return zeros_like(weight, weight.stype, at_least_float32(weight), (weight.shape[0], 1))

    def _is_lazy(self, weight: NDArray, has_master: bool, wd: float) -> bool:
        return True

    def _step(self, lr: float, wd: float, t: int) -> Step:
        if wd:
            raise AssertionError(f"GroupAdaGrad: expected wd=0, got {wd}")
        return rules.group_adagrad, self._settings(lr=lr, epsilon=self.float_stable_eps)


@Optimizer.register
class RMSProp(RuledOptimizer):
    """Divides by the root of a running mean of grad^2. If `centered`, `gamma2` is a momentum."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.gamma1, self.gamma2, self.centered = gamma1, gamma2, centered
        self.epsilon, self.clip_weights = epsilon, clip_weights

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return _zeros(3 if self.centered else 1, weight, weight.stype, at_least_float32(weight))

    def _step(self, lr: float, wd: float, t: int) -> Step:
        return rules.rmsprop, self._settings(
            lr=lr,
            wd=wd,
            gamma1=self.gamma1,
            gamma2=self.gamma2,
            epsilon=self.epsilon,
            clip_weights=self.clip_weights or -1,
        )


@Optimizer.register
class AdaDelta(RuledOptimizer):
    """Scales a step by the ratio of earlier steps to earlier gradients. It has no use for a learning rate."""

    _state_is_pair = True

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho, self.epsilon = rho, epsilon

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return _zeros(2, weight, dtype=at_least_float32(weight))

    def _step(self, lr: float, wd: float, t: int) -> Step:
        return rules.adadelta, self._settings(wd=wd, rho=self.rho, epsilon=self.epsilon)


@Optimizer.register
class Ftrl(RuledOptimizer):
    """Follow the regularised leader, with the L1 penalty `lamda1`."""

    _state_is_pair = True

    def __init__(
        self, lamda1: float = 0.01, learning_rate: float = 0.1, beta: float = 1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.lamda1, self.beta = lamda1, beta
        self.lr = learning_rate  # a scheduler keeps its own base_lr

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return _zeros(2, weight, weight.stype, at_least_float32(weight))

    def _is_lazy(self, weight: NDArray, has_master: bool, wd: float) -> bool:
        return weight.stype == "row_sparse"

    def _step(self, lr: float, wd: float, t: int) -> Step:
        return rules.ftrl, self._settings(lr=lr, wd=wd, lamda1=self.lamda1, beta=self.beta)
