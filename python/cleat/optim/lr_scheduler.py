"""Schedules for the learning rate."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cleat import _core
from cleat._errors import InvalidArgument
from cleat.optim._optimizers import Optimizer

__all__ = ["CosineAnnealingLR", "LRScheduler", "LambdaLR", "LinearLR", "SequentialLR", "StepLR"]


class LRScheduler:
    """The base of the schedules. To combine several, use `SequentialLR`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = optimizer
        self.base_lrs = [
            each.setdefault("initial_lr", each["lr"]) for each in optimizer.param_groups
        ]
        self.last_epoch = last_epoch
        self.step()

    def get_lr(self) -> list[float]:
        """Each group's rate at `last_epoch`. A subclass defines it."""
        raise NotImplementedError

    def get_last_lr(self) -> list[float]:
        """Each group's rate now."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def step(self) -> None:
        """Moves on by one. Call it outside a recording."""
        if _core.is_recording():
            raise InvalidArgument("A schedule cannot be recorded; step it between the runs")
        self.last_epoch += 1
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate

    def state_dict(self) -> dict[str, Any]:
        """Where it stands."""
        return {"last_epoch": self.last_epoch, "base_lrs": list(self.base_lrs)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Goes to where it stood. The rate itself is in the optimizer's state."""
        self.last_epoch, self.base_lrs = state_dict["last_epoch"], list(state_dict["base_lrs"])


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(step)`."""

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Callable[[int], float], last_epoch: int = -1
    ) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [rate * self.lr_lambda(self.last_epoch) for rate in self.base_lrs]


class StepLR(LRScheduler):
    """Multiplies the current rate by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size = step_size
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        falls = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return [rate * self.gamma if falls else rate for rate in self.get_last_lr()]


class CosineAnnealingLR(LRScheduler):
    """Half a cosine wave down to `eta_min` at step `T_max`, where it stays."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0, last_epoch: int = -1
    ) -> None:
        self.T_max = T_max
        self.eta_min = eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [
            self.eta_min + _core.cosine_decay(rate - self.eta_min, self.last_epoch, self.T_max)
            for rate in self.base_lrs
        ]


class LinearLR(LRScheduler):
    """A warm-up: the first rate times a factor that moves evenly over `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor = start_factor
        self.end_factor = end_factor
        self.total_iters = total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        share = self.last_epoch / self.total_iters if self.last_epoch < self.total_iters else 1
        factor = self.start_factor + (self.end_factor - self.start_factor) * share
        return [rate * factor for rate in self.base_lrs]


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
        self._schedulers = list(schedulers)
        self._starts = [0, *milestones]
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        current = bisect.bisect_right(self._starts, self.last_epoch) - 1
        scheduler = self._schedulers[current]
        scheduler.last_epoch = self.last_epoch - self._starts[current]
        if scheduler.last_epoch == 0:
            for group, rate in zip(self.optimizer.param_groups, self.base_lrs, strict=True):
                group["lr"] = rate
        return scheduler.get_lr()
