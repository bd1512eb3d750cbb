"""The functions of layers and losses, with PyTorch's names and arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cleat import _core, _random
from cleat._core import linear
from cleat._creation import arange, zeros
from cleat._errors import InvalidArgument, Unsupported
from cleat._indexing import needs_gradient, require_constant
from cleat._manipulation import flatten, moveaxis
from cleat._tensor import Tensor
from cleat.nn._transformers import layer_norm, rms_norm, scaled_dot_product_attention
from cleat.nn._windows import (
    adaptive_avg_pool2d,
    adaptive_max_pool2d,
    avg_pool2d,
    batch_norm,
    conv2d,
    conv_transpose2d,
    max_pool2d,
)

__all__ = [
    "adaptive_avg_pool2d",
    "adaptive_max_pool2d",
    "avg_pool2d",
    "batch_norm",
    "binary_cross_entropy_with_logits",
    "conv2d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool2d",
    "mse_loss",
    "nll_loss",
    "one_hot",
    "pad",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softsign",
    "tanh",
]

_REDUCTIONS = dict(_core.Reduction.__members__)


def _in_place(function: Callable[..., Tensor], input: Tensor, *settings: float) -> Tensor:
    if needs_gradient(input):
        input._supersede(function(input, *settings))
    elif input.is_floating_point() or function is _core.relu:
        function(input, *settings, out=input)
    else:
        raise TypeError("An update in place cannot store floats in a tensor of integers")
    return input


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`maximum(input, 0)`. Wherever there is an `inplace`, it updates and returns `input`."""
    return _in_place(_core.relu, input) if inplace else _core.relu(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` above 0, and `negative_slope * input` below."""
    require_constant("leaky_relu: negative_slope", negative_slope)
    if inplace:
        return _in_place(_core.leaky_relu, input, negative_slope)
    return _core.leaky_relu(input, negative_slope)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` above 0, and `alpha * expm1(input)` below."""
    require_constant("elu: alpha", alpha)
    return _in_place(_core.elu, input, alpha) if inplace else _core.elu(input, alpha)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    return _in_place(_core.silu, input) if inplace else _core.silu(input)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """GELU: exact, or with `"tanh"` as GPT-2 has it."""
    if approximate not in ("none", "tanh"):
        raise InvalidArgument(f"gelu: approximate is 'none' or 'tanh', got {approximate!r}")
    return _core.gelu(input) if approximate == "none" else _core.gelu_tanh(input)


def softplus(input: Tensor) -> Tensor:
    """`log(1 + exp(input))`."""
    return _core.softplus(input)


def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`."""
    return _core.softsign(input)


def softmax(input: Tensor, dim: int) -> Tensor:
    """Exponentials that sum to 1 along an axis."""
    return _core.softmax(input, dim)


def log_softmax(input: Tensor, dim: int) -> Tensor:
    """The logarithm of `softmax`."""
    return _core.log_softmax(input, dim)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zeros each element with probability `p`, and scales the others up."""
    if not 0 <= p <= 1:
        raise InvalidArgument(f"dropout: p must be in [0, 1], got {p}")
    if not training or p == 0:
        return input
    return _in_place(_random.dropout, input, p) if inplace else _random.dropout(input, p)


def embedding(input: Tensor, weight: Tensor) -> Tensor:
    """The rows of `weight` that `input` names. The gradient repeats bit for bit."""
    return _core.embed(weight, input)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """For each label, an int64 row with one 1."""
    if num_classes == -1:
        num_classes = int(tensor.max()) + 1
    rows = zeros((*tensor.shape, num_classes), dtype=_core.dtype.int64, device=tensor.device)
    # Unlike indexing, this refuses negative labels.
    labels = _core.embed(arange(num_classes, device=tensor.device), tensor)[..., None]
    return rows.scatter_add(-1, labels, arange(1, 2, device=tensor.device).expand(labels.shape))


def sigmoid(input: Tensor) -> Tensor:
    """1 / (1 + exp(-x))."""
    return _core.sigmoid(input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return _core.tanh(input)


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Adds `value`, the only `mode`, round axes. `pad` has a pair for each, from the last."""
    if mode != "constant":
        raise Unsupported(f"pad: the only mode is 'constant', got {mode!r}")
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise InvalidArgument(f"pad: {pad} is not pairs for axes of {input.shape}")
    require_constant("pad: value", value)
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    widths = [(0, 0)] * (input.ndim - len(pairs)) + pairs[::-1]
    if value is None or input.is_floating_point():
        return _core.pad(input, widths, 0 if value is None else value)
    # The core's value is a float64, which does not hold every integer.
    padded = _core.pad(input, widths, 0)
    for axis, (before, _) in enumerate(widths):
        lined_up = moveaxis(padded, axis, 0)
        lined_up[:before] = lined_up[before + input.shape[axis] :] = value
    return padded


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared difference. `reduction` is `"mean"`, `"sum"` or `"none"`."""
    return _core.squared_error(input, target, None, _reduction(reduction))


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The absolute difference."""
    return _core.absolute_error(input, target, None, _reduction(reduction))


def binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The cross-entropy of `sigmoid(input)` against targets in [0, 1]."""
    require_constant("A loss's weight", weight)
    weights = None if weight is None else weight.expand(input.shape)
    return _core.sigmoid_cross_entropy(input, target, weights, _reduction(reduction))


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """For logits with the classes on axis 1, and integer labels. `weight` is for each class."""
    rows, labels, weights = _by_rows(input, target, weight)
    loss = _core.cross_entropy(rows, labels, weights, _reduction(reduction), ignore_index)
    return loss.reshape(target.shape) if reduction == "none" else loss


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """`cross_entropy`, for an input that has been through `log_softmax`."""
    rows, labels, weights = _by_rows(input, target, weight)
    loss = _core.negative_log_likelihood(rows, labels, weights, _reduction(reduction), ignore_index)
    return loss.reshape(target.shape) if reduction == "none" else loss


def _reduction(name: str) -> _core.Reduction:
    if name not in _REDUCTIONS:
        raise InvalidArgument(f"reduction is 'mean', 'sum' or 'none', got {name!r}")
    return _REDUCTIONS[name]


def _by_rows(
    input: Tensor, target: Tensor, weight: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    if input.ndim != 2:
        input = moveaxis(input, min(input.ndim - 1, 1), -1)
        if input.shape[:-1] != target.shape:
            raise InvalidArgument(
                f"The labels must have shape {input.shape[:-1]}, got {target.shape}"
            )
        input, target = flatten(input[None], 0, -2), flatten(target)
    if weight is None:
        return input, target, None
    require_constant("A loss's weight", weight)
    if weight.shape != input.shape[1:]:
        raise InvalidArgument(f"weight must have shape {input.shape[1:]}, got {weight.shape}")
    # The loss itself ignores or reports a label that is out of range.
    return input, target, _core.take(weight, 0, target.clamp(0, len(weight) - 1))
