"""Layer norm, RMS norm and attention as functions. `functional` publishes them."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TypeAlias

from cleat import _core
from cleat._dtypes import finfo
from cleat._errors import InvalidArgument, Unsupported
from cleat._indexing import require_constant
from cleat._tensor import Tensor

NormShape: TypeAlias = int | Sequence[int]


def as_shape(shape: NormShape) -> tuple[int, ...]:
    return tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))


def _normalise(
    name: str, x: Tensor, sizes: NormShape, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    shape = as_shape(sizes)
    given = [each.shape for each in (weight, bias) if each is not None]
    if not shape or any(each != shape for each in (x.shape[-len(shape) :], *given)):
        raise InvalidArgument(
            f"{name}: the input must end in the shape {shape}, and the parameters have it; "
            f"got {', '.join(map(str, (x.shape, *given)))}"
        )
    function = _core.layer_norm if name == "layer_norm" else _core.rms_norm
    if len(shape) == 1:
        return function(x, weight, bias, eps)
    weight, bias = (None if each is None else each.flatten() for each in (weight, bias))
    return function(x.flatten(-len(shape)), weight, bias, eps).reshape(x.shape)


def layer_norm(
    input: Tensor,
    normalized_shape: NormShape,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Gives the last axes a mean of 0 and a variance of 1, then scales and shifts them."""
    return _normalise("layer_norm", input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: Tensor,
    normalized_shape: NormShape,
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divides the last axes by their root mean square, then scales them."""
    if eps is None:
        eps = finfo(input.dtype if input.dtype == _core.dtype.float64 else _core.dtype.float32).eps
    return _normalise("rms_norm", input, normalized_shape, weight, None, eps)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    first_position: int = 0,
) -> Tensor:
    """Attention of [..., heads, length, size], which never stores the scores.

    With `is_causal`, query i sees the keys up to `first_position + i`; after a cache of keys, that
    is their number. A bool mask says which keys are seen, and a float one is added to the scores.
    """
    name = "scaled_dot_product_attention"
    if dropout_p != 0:
        raise Unsupported(f"{name}: has no dropout; apply that to the result")
    require_constant("scaled_dot_product_attention: scale", scale)
    if not query.ndim == key.ndim == value.ndim >= 2:
        raise InvalidArgument(
            f"{name}: needs one number of axes, at least 2; "
            f"got {query.shape}, {key.shape} and {value.shape}"
        )
    if query.ndim > 2 and key.shape[-3] not in (1, query.shape[-3]) and not enable_gqa:
        raise InvalidArgument(f"{name}: for fewer key heads than heads, pass enable_gqa=True")
    leading = query.shape[:-3]

    def with_four_axes(x: Tensor) -> Tensor:
        if x.ndim == 4 and x.shape[:1] == leading:
            return x
        last = (1, 1, 1, *x.shape)[-3:]
        return x.expand(*leading, *last).reshape(math.prod(leading), *last)

    q, k, v = map(with_four_axes, (query, key, value))
    if attn_mask is not None and query.ndim > 4:
        attn_mask = with_four_axes(attn_mask)
    result = _core.attention(q, k, v, attn_mask, is_causal, first_position, scale)
    return result if query.ndim == 4 else result.reshape(query.shape)
