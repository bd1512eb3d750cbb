"""Schedules for the learning rate.

All but `LambdaLR` go on from the present rate, so several on one optimizer multiply their effects.
"""

from __future__ import annotations

import bisect
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cleat import _core
from cleat._errors import InvalidArgument, Unsupported
from cleat.optim._optimizers import Optimizer

__all__ = ["CosineAnnealingLR", "LRScheduler", "LambdaLR", "LinearLR", "SequentialLR", "StepLR"]


class LRScheduler:
    """The base of the schedules. A `last_epoch` goes on from an optimizer whose state is loaded."""

    _is_initial = False  # Whether this is the step that making it takes.
    _step_count = 0

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        groups = optimizer.param_groups
        if last_epoch != -1 and not all("initial_lr" in group for group in groups):
            raise KeyError("A last_epoch needs each group's initial_lr; load the optimizer first")
        self.optimizer = optimizer
        self.base_lrs = [group.setdefault("initial_lr", group["lr"]) for group in groups]
        self._begin(last_epoch)

    def _begin(self, last_epoch: int) -> None:
        self.last_epoch = last_epoch
        self._step_count = 0
        self._is_initial = True
        self.step()
        self._is_initial = False

    def _take_over(self) -> None:
        """Starts at a milestone of a `SequentialLR`."""
        self.last_epoch = 0
        self._set_rates(self._first_rates())

    def _first_rates(self) -> list[float]:
        return self.get_lr()

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_rates(self, rates: list[float]) -> None:
        for group, rate in list(zip(self.optimizer.param_groups, rates, strict=True)):
            group["lr"] = rate
        self._last_lr = self._rates()

    def get_lr(self) -> list[float]:
        """Each group's new rate, once `step` has moved `last_epoch`. A subclass defines it."""
        raise NotImplementedError

    def get_last_lr(self) -> list[float]:
        """The rates that its last step set."""
        return self._last_lr

    def step(self) -> None:
        """Moves on by one. Call it outside a recording."""
        _require_not_recording()
        self._step_count += 1
        self.last_epoch += 1
        self._set_rates(self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        """Its settings, and where it stands."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes those. The rate is in the optimizer's state, so load that after making this."""
        vars(self).update({"_last_lr": self._rates(), **state_dict})


def _require_not_recording() -> None:
    if _core.is_recording():
        raise InvalidArgument("A schedule cannot be recorded; step it between the runs")


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(step)`. A list has a function for each group."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        count = len(optimizer.param_groups)
        self.lr_lambdas = list(
            lr_lambda if isinstance(lr_lambda, Sequence) else [lr_lambda] * count
        )
        if len(self.lr_lambdas) != count:
            raise InvalidArgument(
                f"LambdaLR: needs one function, or one for each of {count} groups"
            )
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [rate * factor(self.last_epoch) for rate, factor in pairs]

    def state_dict(self) -> dict[str, Any]:
        kept = [None if inspect.isroutine(each) else dict(vars(each)) for each in self.lr_lambdas]
        return super().state_dict() | {"lr_lambdas": kept}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        for factor, kept in zip(self.lr_lambdas, state_dict.get("lr_lambdas", ()), strict=False):
            if kept:
                vars(factor).update(kept)
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size = step_size
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _first_rates(self) -> list[float]:
        return self.base_lrs

    def get_lr(self) -> list[float]:
        falls = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return [rate * self.gamma if falls else rate for rate in self._rates()]


class CosineAnnealingLR(LRScheduler):
    """A cosine wave that is down at `eta_min` at step `T_max`, and then rises again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0, last_epoch: int = -1
    ) -> None:
        self.T_max = T_max
        self.eta_min = eta_min
        super().__init__(optimizer, last_epoch)

    def _first_rates(self) -> list[float]:
        return self.base_lrs

    def _height(self, step: int) -> float:
        return (1 + math.cos(math.pi * step / self.T_max)) / 2

    def get_lr(self) -> list[float]:
        if self._is_initial:
            return self._rates()
        low, height = self.eta_min, self._height(self.last_epoch)
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:  # No factor leads up from 0.
            pairs = zip(self._rates(), self.base_lrs, strict=True)
            return [rate + (first - low) * height for rate, first in pairs]
        factor = height / self._height(self.last_epoch - 1)
        return [low + (rate - low) * factor for rate in self._rates()]


class LinearLR(LRScheduler):
    """A warm-up: a factor on the rate that moves evenly over `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise InvalidArgument(
                "LinearLR: needs a start_factor in (0, 1] and an end_factor in [0, 1], "
                f"got {start_factor} and {end_factor}"
            )
        self.start_factor = start_factor
        self.end_factor = end_factor
        self.total_iters = total_iters
        super().__init__(optimizer, last_epoch)

    def _first_rates(self) -> list[float]:
        return [rate * self.start_factor for rate in self.base_lrs]

    def _factor(self, step: int) -> float:
        share = step / self.total_iters
        return self.start_factor * (1 - share) + self.end_factor * share

    def get_lr(self) -> list[float]:
        change = self.start_factor if self.last_epoch == 0 else 1
        if 0 < self.last_epoch <= self.total_iters and not self._is_initial:
            change = self._factor(self.last_epoch) / self._factor(self.last_epoch - 1)
        return [rate * change for rate in self._rates()]


class SequentialLR(LRScheduler):
    """Each schedule in turn. The next one starts, from the first rate, at each of `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        if len(milestones) != len(schedulers) - 1 or list(milestones) != sorted(milestones):
            raise InvalidArgument("SequentialLR: needs a rising milestone between two schedules")
        if any(each.optimizer is not optimizer for each in schedulers):
            raise InvalidArgument("SequentialLR: its schedules must be of its own optimizer")
        if last_epoch != -1:
            raise Unsupported("SequentialLR: takes no last_epoch; resume it by load_state_dict")
        self._schedulers = list(schedulers)
        self._milestones = list(milestones)
        super().__init__(optimizer)

    def _current(self) -> tuple[LRScheduler, int]:
        """The schedule whose turn it is, and for how many steps it has been."""
        turn = bisect.bisect_right(self._milestones, self.last_epoch)
        return self._schedulers[turn], self.last_epoch - [0, *self._milestones][turn]

    def _begin(self, last_epoch: int) -> None:
        self.last_epoch = 0
        self._set_rates(self.base_lrs)  # Making the schedules has moved them.
        self._current()[0]._begin(-1)
        self._last_lr = self._rates()

    def _take_over(self) -> None:
        self.last_epoch = 0
        self._current()[0]._take_over()

    def step(self) -> None:
        _require_not_recording()
        self.last_epoch += 1
        schedule, steps = self._current()
        schedule.last_epoch = steps - 1
        schedule.step() if steps else schedule._take_over()
        self._last_lr = self._rates()

    def state_dict(self) -> dict[str, Any]:
        states = [each.state_dict() for each in self._schedulers]
        return super().state_dict() | {"_schedulers": states}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if "_schedulers" in state_dict:
            for each, state in list(zip(self._schedulers, state_dict["_schedulers"], strict=True)):
                each.load_state_dict(state)
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})
