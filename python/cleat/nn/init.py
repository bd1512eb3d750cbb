"""First values of parameters. Each function fills its tensor, and returns it."""

from __future__ import annotations

import math

from cleat import _core, _random
from cleat._tensor import Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {"linear": 1, "conv2d": 1, "sigmoid": 1, "tanh": 5 / 3, "relu": math.sqrt(2)}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The gain that suits an activation. `param` is the slope of `"leaky_relu"`."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"The nonlinearities are {', '.join(_GAINS)} and leaky_relu")
    return _GAINS[nonlinearity]


def constant_(tensor: Tensor, val: float) -> Tensor:
    """All `val`."""
    tensor.detach().fill_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """All 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """All 1."""
    return constant_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0, b: float = 1) -> Tensor:
    """Uniform in [`a`, `b`)."""
    tensor.detach().uniform_(a, b)
    return tensor


def normal_(tensor: Tensor, mean: float = 0, std: float = 1) -> Tensor:
    """Normal."""
    tensor.detach().normal_(mean, std)
    return tensor


def xavier_uniform_(tensor: Tensor, gain: float = 1) -> Tensor:
    """Uniform, with Glorot's variance."""
    _random.fill(_core.fill_glorot_uniform, tensor.detach(), gain)
    return tensor


def xavier_normal_(tensor: Tensor, gain: float = 1) -> Tensor:
    """Normal, with Glorot's variance."""
    _random.fill(_core.fill_glorot_normal, tensor.detach(), gain)
    return tensor


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Uniform, with He's variance."""
    _random.fill(_core.fill_he_uniform, *_for_he(tensor, a, mode, nonlinearity))
    return tensor


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Normal, with He's variance."""
    _random.fill(_core.fill_he_normal, *_for_he(tensor, a, mode, nonlinearity))
    return tensor


def _for_he(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> tuple[Tensor, float]:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"mode is 'fan_in' or 'fan_out', got {mode!r}")
    weights = tensor.detach() if mode == "fan_in" else tensor.detach().transpose(0, 1)
    # He's variance has ReLU's gain in it.
    return weights, calculate_gain(nonlinearity, a) / _GAINS["relu"]
