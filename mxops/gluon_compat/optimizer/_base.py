"""What every optimizer has, a user's own included: counts, rates, multipliers and the registry."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import torch

from mxops.gluon_compat.lr_scheduler import LRScheduler
from mxops.gluon_compat.ndarray._array import NDArray

Index = int | str
_Class = TypeVar("_Class", bound=type)

HALF_TYPES = (torch.float16, torch.bfloat16)


def is_half(array: NDArray) -> bool:
    return (array._tensor if array.stype == "default" else array._parts()[0]).dtype in HALF_TYPES


class Optimizer:
    """A subclass defines `update`, and `create_state` if it keeps something for each weight.

    The gradient is multiplied by `rescale_grad` and clipped to `clip_gradient`. With `multi_precision`, a
    weight of a half type is updated through a float32 copy.
    """

    opt_registry: ClassVar[dict[str, type]] = {}
    # With `param_idx2name`, only weights with these endings decay.
    _decaying_names: ClassVar[tuple[str, ...]] = ("_weight", "_gamma")

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: dict[Index, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: LRScheduler | None = None,
        sym: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: dict[Index, Any] | None = None,
    ) -> None:
        if not isinstance(param_idx2name, dict | None):
            raise AssertionError(f"expected a dict as param_idx2name, got {type(param_idx2name).__name__}")
        if lr_scheduler is None:
            learning_rate = 0.01 if learning_rate is None else learning_rate
        elif learning_rate is not None and lr_scheduler.base_lr != learning_rate:
            message = f"learning_rate={learning_rate} replaces the scheduler's base_lr={lr_scheduler.base_lr}"
            warnings.warn(message, stacklevel=3)
            lr_scheduler.base_lr = learning_rate
        self.rescale_grad = rescale_grad
        self.lr_scheduler = lr_scheduler
        self.lr: Any = learning_rate
        self.wd = wd
        self.lr_mult: dict[Index, float] = {}
        self.wd_mult: dict[Index, float] = {}
        self.begin_num_update = self.num_update = begin_num_update
        self._all_index_update_counts: dict[int, dict[Index, int]] = {0: {}}  # by device
        self._index_update_count = self._all_index_update_counts[0]
        self.clip_gradient = clip_gradient
        self.multi_precision = multi_precision
        self.aggregate_num = 0  # if positive, `update_multi_precision` gets lists of up to this many weights
        self.idx2name = dict(param_idx2name or {})
        self.sym_info: tuple = () if sym is None else (sym.attr_dict(), sym.list_arguments())
        self.param_dict = param_dict or {}
        self.allow_np_array = False
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: _Class) -> _Class:
        """A decorator that lets `create` and `Trainer` find a class by its name, in any case."""
        if not isinstance(klass, type):
            raise AssertionError(f"expected a class, got {klass!r}")
        name = klass.__name__.lower()
        if old := Optimizer.opt_registry.get(name):
            warnings.warn(f"{klass} replaces {old} as the optimizer '{name}'", stacklevel=2)
        Optimizer.opt_registry[name] = klass
        return klass

    @staticmethod
    def create_optimizer(name: str, **kwargs: Any) -> "Optimizer":
        if name.lower() not in Optimizer.opt_registry:
            raise ValueError(f"expected one of the optimizers {sorted(Optimizer.opt_registry)}, got {name!r}")
        return Optimizer.opt_registry[name.lower()](**kwargs)

    @property
    def learning_rate(self) -> float:
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        if self.lr_scheduler is not None:
            raise UserWarning("this optimizer has an lr_scheduler, so its learning rate cannot be set")
        self.lr = lr

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return None

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def _wants_master(self, weight: NDArray) -> bool:
        return self.multi_precision and is_half(weight)

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> Any:
        if self._wants_master(weight):
            master = weight.astype("float32")
            return master, self.create_state(index, master)
        if is_half(weight):
            warnings.warn(
                "updating float16 weights directly loses small steps; multi_precision=True avoids that",
                stacklevel=2,
            )
        return self.create_state(index, weight)

    def _split_master(self, index: Index, state: Any) -> tuple[NDArray, Any]:
        return state

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        if self.multi_precision and self._wants_master(weight):
            master, inner_state = self._split_master(index, state)
            self.update(index, master, grad.astype("float32"), inner_state)
            master.astype(weight.dtype).copyto(weight)
        else:
            self.update(index, weight, grad, state)

    def set_lr_scale(self, args_lrscale: Any) -> None:
        raise DeprecationWarning("set_lr_scale is now set_lr_mult")

    def _symbol_multipliers(self, key: str) -> dict[Index, float]:
        attributes, names = self.sym_info or ({}, [])
        return {name: float(attributes[name][key]) for name in names if key in attributes.get(name, ())}

    def set_lr_mult(self, args_lr_mult: Mapping[Index, float]) -> None:
        """By index or by name. A Parameter in `param_dict` has its own, which comes first."""
        self.lr_mult = self._symbol_multipliers("__lr_mult__") | dict(args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Index, float]) -> None:
        """As `set_lr_mult`. Names in `param_idx2name` default to 0 unless they end in _weight or _gamma."""
        exempt: dict[Index, float] = {
            name: 0.0 for name in self.idx2name.values() if not name.endswith(self._decaying_names)
        }
        self.wd_mult = exempt | self._symbol_multipliers("__wd_mult__") | dict(args_wd_mult)

    def _set_current_context(self, device_id: int) -> None:
        self._index_update_count = self._all_index_update_counts.setdefault(device_id, {})

    def _update_count(self, index: Any) -> None:
        """For one index, or for a list of them."""
        counts, start = self._index_update_count, self.begin_num_update
        for one in index if isinstance(index, list | tuple) else [index]:
            counts[one] = count = counts.get(one, start) + 1
            if count > self.num_update:
                self.num_update = count

    def _multiplier(self, table: dict[Index, float], index: Index) -> float:
        return table[index] if index in table else table.get(self.idx2name.get(index), 1.0)  # type: ignore[arg-type]

    def _get_lrs(self, indices: Sequence[Index]) -> list[float]:
        lr = self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)
        known, table = self.param_dict, self.lr_mult
        return [lr * (known[i].lr_mult if i in known else self._multiplier(table, i)) for i in indices]

    def _get_wds(self, indices: Sequence[Index]) -> list[float]:
        wd, known, table = self.wd, self.param_dict, self.wd_mult
        return [wd * (known[i].wd_mult if i in known else self._multiplier(table, i)) for i in indices]

    def _get_lr(self, index: Index) -> float:
        return self._get_lrs([index])[0]

    def _get_wd(self, index: Index) -> float:
        return self._get_wds([index])[0]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "param_dict"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Older versions of MXNet saved neither of the first two.
        counts = {0: state.get("_index_update_count", {})}
        vars(self).update({"aggregate_num": 0, "_all_index_update_counts": counts} | state, param_dict={})
