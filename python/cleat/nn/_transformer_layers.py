"""The layers of transformers, with PyTorch's parameter names, layouts and first values."""

from __future__ import annotations

import math

from cleat._core import dtype as DType
from cleat._creation import empty, ones, zeros, zeros_like
from cleat._devices import DeviceLike
from cleat._errors import InvalidArgument, Unsupported
from cleat._tensor import Tensor
from cleat.nn import functional, init
from cleat.nn._layers import Linear
from cleat.nn._module import Module, Parameter
from cleat.nn._transformers import NormShape, as_shape


class LayerNorm(Module):
    """`functional.layer_norm`."""

    def __init__(
        self,
        normalized_shape: NormShape,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        self.normalized_shape = as_shape(normalized_shape)
        self.eps = eps
        one = ones(self.normalized_shape, dtype=dtype, device=device)
        self.weight = Parameter(one) if elementwise_affine else None
        self.bias = Parameter(zeros_like(one)) if elementwise_affine and bias else None

    def forward(self, input: Tensor) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """`functional.rms_norm`."""

    def __init__(
        self,
        normalized_shape: NormShape,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        self.normalized_shape = as_shape(normalized_shape)
        self.eps = eps
        one = ones(self.normalized_shape, dtype=dtype, device=device)
        self.weight = Parameter(one) if elementwise_affine else None

    def forward(self, input: Tensor) -> Tensor:
        return functional.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class MultiheadAttention(Module):
    """Projections around attention. It has no `dropout`, and returns None for the weights."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise InvalidArgument(f"MultiheadAttention: {num_heads} heads must divide {embed_dim}")
        if dropout != 0:
            raise Unsupported("MultiheadAttention: has no dropout; apply that to the result")
        self.embed_dim = embed_dim
        self.num_heads = num_heads
        self.batch_first = batch_first
        weight = init.xavier_uniform_(empty(3 * embed_dim, embed_dim, dtype=dtype, device=device))
        self.in_proj_weight = Parameter(weight)
        home = weight.device
        self.in_proj_bias = (
            Parameter(zeros(3 * embed_dim, dtype=dtype, device=home)) if bias else None
        )
        self.out_proj = Linear(embed_dim, embed_dim, bias, home, dtype)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = False,
        attn_mask: Tensor | None = None,
        *,
        is_causal: bool = False,
    ) -> tuple[Tensor, None]:
        if need_weights:
            raise Unsupported("MultiheadAttention: the weights are never stored")
        if not query.ndim == key.ndim == value.ndim == 3:
            raise InvalidArgument(f"MultiheadAttention: needs three axes, got {query.shape}")
        q, k, v = (self._project(x, i) for i, x in enumerate((query, key, value)))
        (batch, heads, queries, _), keys = q.shape, k.shape[2]
        added = []
        if key_padding_mask is not None:
            padding = _as_added("key_padding_mask", key_padding_mask, (batch, keys))
            added.append(padding[:, None, None])
        # As in PyTorch, is_causal is a hint, which stands for attn_mask unless there is padding.
        is_causal = is_causal and (attn_mask is None or key_padding_mask is None)
        if attn_mask is not None and not is_causal:
            leading = (batch * heads,) if attn_mask.ndim == 3 else ()
            given = _as_added("attn_mask", attn_mask, (*leading, queries, keys))
            added.append(given.reshape(batch, heads, queries, keys) if leading else given)
        mask = sum(added[1:], added[0]) if added else None
        y = functional.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal)
        result = self.out_proj(y.transpose(1, 2).flatten(2))
        return result if self.batch_first else result.transpose(0, 1), None

    def _project(self, x: Tensor, which: int) -> Tensor:
        """Gives [batch, heads, length, size]."""
        own = slice(which * self.embed_dim, (which + 1) * self.embed_dim)
        bias = None if self.in_proj_bias is None else self.in_proj_bias[own]
        y = functional.linear(x, self.in_proj_weight[own], bias)
        y = y.reshape(*y.shape[:2], self.num_heads, self.embed_dim // self.num_heads)
        return y.permute(0, 2, 1, 3) if self.batch_first else y.permute(1, 2, 0, 3)


def _as_added(name: str, mask: Tensor, shape: tuple[int, ...]) -> Tensor:
    """In this layer's masks, true hides a key."""
    if mask.shape != shape or not (mask.is_floating_point() or mask.dtype == DType.bool):
        raise InvalidArgument(
            f"MultiheadAttention: {name} must be bools or floats of shape {shape}, "
            f"got {mask.dtype.name} of {mask.shape}"
        )
    if mask.is_floating_point():
        return mask
    return zeros_like(mask, dtype=DType.float32).masked_fill(mask, -math.inf)
