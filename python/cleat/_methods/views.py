"""A tensor's methods that give its elements another shape, without a copy where they can."""

from __future__ import annotations

from collections.abc import Sequence

from cleat import _core, _manipulation
from cleat._creation import joined
from cleat._errors import InvalidArgument
from cleat._types import Shape, Tensor


def t(self: Tensor) -> Tensor:
    """`T`."""
    return self.T


def transpose(self: Tensor, dim0: int, dim1: int) -> Tensor:
    """With two axes swapped."""
    return _core.transpose(self, dim0, dim1)


def permute(self: Tensor, dims: Shape, *more: int) -> Tensor:
    """With its axes in this order."""
    return _core.permute(self, joined(dims, more))


def reshape(self: Tensor, shape: Shape, *more: int) -> Tensor:
    """In another shape, copied if need be."""
    return _core.reshape(self, joined(shape, more))


def view(self: Tensor, shape: Shape, *more: int) -> Tensor:
    """In another shape, without a copy.

    The exception is a channels-last result, such as a convolution's, which PyTorch would have
    row-major. This, `reshape`, `flatten` and `contiguous` may have to copy that, and then a
    write to either tensor raises while the other lives.
    """
    if _core.was_made_channels_last(self):
        return self.reshape(shape, *more)
    return _manipulation.reshape(self, joined(shape, more), copy=False)


def view_as(self: Tensor, other: Tensor) -> Tensor:
    """`view(other.shape)`."""
    return self.view(other.shape)


def expand(self: Tensor, shape: Shape, *more: int) -> Tensor:
    """Repeated to fill a shape. -1 keeps a size."""
    return _core.expand(self, joined(shape, more))


def flatten(self: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """With some axes merged."""
    return _manipulation.flatten(self, start_dim, end_dim)


def unsqueeze(self: Tensor, dim: int) -> Tensor:
    """With a new axis of size 1."""
    return _manipulation.expand_dims(self, dim)


def squeeze(self: Tensor, dim: Shape | None = None) -> Tensor:
    """Without those of these axes, or of all, whose size is 1."""
    axes = range(self.ndim) if dim is None else _manipulation.distinct(dim, self.ndim)
    return _manipulation.squeeze(self, [axis for axis in axes if self.shape[axis] == 1])


def split(self: Tensor, split_size: Shape, dim: int = 0) -> tuple[Tensor, ...]:
    """Pieces of this size, or of these sizes."""
    dim = _manipulation.normalized(dim, self.ndim)
    length = self.shape[dim]
    if isinstance(split_size, Sequence):
        if sum(split_size) != length or min(split_size) < 0:
            raise InvalidArgument(f"split: {split_size} must add up to {length}")
        starts = [sum(split_size[:i]) for i in range(len(split_size))]
    elif split_size < 1:
        raise InvalidArgument(f"split: the size must be positive, got {split_size}")
    else:
        starts = list(range(0, length or 1, split_size))
    lead = (slice(None),) * dim
    ends = [*starts[1:], length]
    return tuple(self[(*lead, slice(*span))] for span in zip(starts, ends, strict=True))


def chunk(self: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most this many pieces, of which only the last may be shorter."""
    if chunks < 1:
        raise InvalidArgument(f"chunk: needs at least one piece, got {chunks}")
    if self.shape[dim] == 0:
        return self.split([0] * chunks, dim)
    return self.split(-(-self.shape[dim] // chunks), dim)


def unbind(self: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """`cleat.unstack`."""
    return _manipulation.unstack(self, axis=dim)
