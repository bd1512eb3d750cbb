"""Helpers for training loops."""

from __future__ import annotations

from collections.abc import Iterable

from cleat import _core
from cleat._creation import zeros
from cleat._tensor import Tensor

__all__ = ["clip_grad_norm_"]


def clip_grad_norm_(parameters: Tensor | Iterable[Tensor], max_norm: float) -> Tensor:
    """Scales the gradients to a joint norm of at most `max_norm`, and returns the norm they had."""
    leaves = [parameters] if isinstance(parameters, Tensor) else parameters
    gradients = [x.grad for x in leaves if x.grad is not None]
    return _core.clip_norm(gradients, max_norm) if gradients else zeros(())
