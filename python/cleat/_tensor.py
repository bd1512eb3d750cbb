"""`Tensor`. Its methods have PyTorch's names and arguments."""

from __future__ import annotations

import builtins
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cleat import _core, _exchange, _functions, _indexing, _manipulation, _random
from cleat._core import dtype as DType
from cleat._creation import Shape, joined
from cleat._devices import DeviceLike, host, resolve
from cleat._dtypes import result_type
from cleat._errors import InvalidArgument, Unsupported

_Self = TypeVar("_Self", bound="Tensor")
_LISTS = tuple, list
_API_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"


class Size(int):
    """The array API's `x.size` is a count, and PyTorch's is a method. This is both."""

    shape: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]


class Extremes(NamedTuple):
    values: Tensor
    indices: Tensor


class Tensor(_core.TensorBase):
    """Elements on a device. Make one with `asarray`.

    It takes Python's arithmetic, comparisons and `@`, `& | ^ ~` on truths, and NumPy's indices.
    """

    __slots__ = ()
    __module__ = "cleat"
    __array_priority__ = 1000  # So that NumPy's scalars leave `2 * x` to us.
    __hash__ = object.__hash__

    @property
    def size(self) -> Size:
        """The number of elements. Called, it gives the shape, or the size of one axis."""
        size = Size(self.numel())
        size.shape = self.shape
        return size

    def dim(self) -> builtins.int:
        """`ndim`."""
        return self.ndim

    def is_floating_point(self) -> builtins.bool:
        """Whether its type is a float."""
        return self.dtype.is_floating_point

    def requires_grad_(self: _Self, requires_grad: builtins.bool = True) -> _Self:
        """Sets `requires_grad`, and returns the tensor."""
        self.requires_grad = requires_grad
        return self

    # ---- Converting ----

    def to(
        self,
        device: DeviceLike | DType | Tensor | None = None,
        dtype: DType | None = None,
        non_blocking: builtins.bool = False,
        copy: builtins.bool = False,
    ) -> Tensor:
        """On another device, in another type, or like another tensor. Itself if nothing changes.

        `non_blocking` changes nothing: a transfer waits only for the host's part.
        """
        if isinstance(device, DType | Tensor):
            if isinstance(dtype, builtins.bool):  # The other arguments have moved up by one.
                copy = copy or non_blocking
            elif dtype is not None:
                raise TypeError(f"to: {dtype} cannot follow a type or a tensor")
            if isinstance(device, Tensor):
                return _exchange.convert(self, device.dtype, device.device, copy or None)
            return _exchange.convert(self, device, None, copy or None)
        if dtype is not None and not isinstance(dtype, DType):
            raise TypeError(f"to: dtype is one of cleat's types, got {dtype!r}")
        target = None if device is None else resolve(device)
        return _exchange.convert(self, dtype, target, copy or None)

    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> Tensor:
        """`to(device)`, as the array API spells it."""
        if stream is not None:
            raise Unsupported("to_device: takes no stream; call it inside `with stream:`")
        return self.to(device)

    def cpu(self) -> Tensor:
        """In the host's memory."""
        return self if self.device.id < 0 else self.to(host())

    def type_as(self, other: Tensor) -> Tensor:
        """In the other's type, and on its device."""
        return self.to(other)

    def float(self) -> Tensor:
        """In float32."""
        return self.to(DType.float32)

    def double(self) -> Tensor:
        """In float64."""
        return self.to(DType.float64)

    def half(self) -> Tensor:
        """In float16."""
        return self.to(DType.float16)

    def bfloat16(self) -> Tensor:
        """In bfloat16."""
        return self.to(DType.bfloat16)

    def long(self) -> Tensor:
        """In int64."""
        return self.to(DType.int64)

    def int(self) -> Tensor:
        """In int32."""
        return self.to(DType.int32)

    def bool(self) -> Tensor:
        """As truths."""
        return self.to(DType.bool)

    def clone(self) -> Tensor:
        """A row-major copy."""
        return _core.clone(self)

    def is_contiguous(self) -> builtins.bool:
        """Whether it is row-major with no gaps."""
        expected = 1
        for size, stride in zip(self.shape[::-1], self.stride()[::-1], strict=True):
            if size > 1 and stride != expected:
                return self.numel() == 0
            expected *= size
        return True

    def contiguous(self) -> Tensor:
        """Itself if it is row-major, else a copy that is."""
        return self if self.is_contiguous() else _core.row_major_copy(self)

    def numpy(self) -> NDArray[Any]:
        """Waits, and gives a NumPy array. On the CPU it shares memory. bfloat16 becomes float32."""
        return _exchange.to_numpy(self)

    def tolist(self) -> Any:
        """Nested lists of Python's numbers."""
        return _exchange.to_numpy(self, copy=True).tolist()

    # ---- Views ----

    @property
    def T(self) -> Tensor:
        """The transpose of a matrix."""
        if self.ndim > 2:
            raise InvalidArgument(f"T: needs a matrix, got shape {self.shape}; see mT")
        return _core.transpose(self, 0, 1) if self.ndim == 2 else self

    @property
    def mT(self) -> Tensor:
        """With the last two axes swapped."""
        return _core.transpose(self, -2, -1)

    def t(self) -> Tensor:
        """`T`."""
        return self.T

    def transpose(self, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        """With two axes swapped."""
        return _core.transpose(self, dim0, dim1)

    def permute(self, dims: Shape, *more: builtins.int) -> Tensor:
        """With its axes in this order."""
        return _core.permute(self, joined(dims, more))

    def reshape(self, shape: Shape, *more: builtins.int) -> Tensor:
        """In another shape, copied if need be."""
        return _core.reshape(self, joined(shape, more))

    def view(self, shape: Shape, *more: builtins.int) -> Tensor:
        """In another shape, without a copy.

        The exception is a channels-last result, such as a convolution's, which PyTorch would have
        row-major. This, `reshape`, `flatten` and `contiguous` may have to copy that, and then a
        write to either tensor raises while the other lives.
        """
        if _core.was_made_channels_last(self):
            return self.reshape(shape, *more)
        return _manipulation.reshape(self, joined(shape, more), copy=False)

    def view_as(self, other: Tensor) -> Tensor:
        """`view(other.shape)`."""
        return self.view(other.shape)

    def expand(self, shape: Shape, *more: builtins.int) -> Tensor:
        """Repeated to fill a shape. -1 keeps a size."""
        return _core.expand(self, joined(shape, more))

    def flatten(self, start_dim: builtins.int = 0, end_dim: builtins.int = -1) -> Tensor:
        """With some axes merged."""
        return _manipulation.flatten(self, start_dim, end_dim)

    def unsqueeze(self, dim: builtins.int) -> Tensor:
        """With a new axis of size 1."""
        return _manipulation.expand_dims(self, dim)

    def squeeze(self, dim: Shape | None = None) -> Tensor:
        """Without those of these axes, or of all, whose size is 1."""
        axes = range(self.ndim) if dim is None else _manipulation.distinct(dim, self.ndim)
        return _manipulation.squeeze(self, [axis for axis in axes if self.shape[axis] == 1])

    def split(self, split_size: Shape, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """Pieces of this size, or of these sizes."""
        dim = _manipulation.normalized(dim, self.ndim)
        length = self.shape[dim]
        if isinstance(split_size, Sequence):
            if builtins.sum(split_size) != length or builtins.min(split_size) < 0:
                raise InvalidArgument(f"split: {split_size} must add up to {length}")
            starts = [builtins.sum(split_size[:i]) for i in range(len(split_size))]
        elif split_size < 1:
            raise InvalidArgument(f"split: the size must be positive, got {split_size}")
        else:
            starts = list(range(0, length or 1, split_size))
        lead = (slice(None),) * dim
        ends = [*starts[1:], length]
        return tuple(self[(*lead, slice(*span))] for span in zip(starts, ends, strict=True))

    def chunk(self, chunks: builtins.int, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """At most this many pieces, of which only the last may be shorter."""
        if chunks < 1:
            raise InvalidArgument(f"chunk: needs at least one piece, got {chunks}")
        if self.shape[dim] == 0:
            return self.split([0] * chunks, dim)
        return self.split(-(-self.shape[dim] // chunks), dim)

    def unbind(self, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """`cleat.unstack`."""
        return _manipulation.unstack(self, axis=dim)

    # ---- Math ----

    def abs(self) -> Tensor:
        """`cleat.abs`."""
        return _core.abs(self)

    def sqrt(self) -> Tensor:
        """`cleat.sqrt`."""
        return _core.sqrt(self)

    def rsqrt(self) -> Tensor:
        """`1 / sqrt()`."""
        return _core.divide(1, _core.sqrt(self))

    def exp(self) -> Tensor:
        """`cleat.exp`."""
        return _core.exp(self)

    def log(self) -> Tensor:
        """`cleat.log`."""
        return _core.log(self)

    def round(self) -> Tensor:
        """`cleat.round`."""
        return _core.round(self)

    def tanh(self) -> Tensor:
        """`cleat.tanh`."""
        return _core.tanh(self)

    def sigmoid(self) -> Tensor:
        """`cleat.sigmoid`."""
        return _core.sigmoid(self)

    def relu(self) -> Tensor:
        """`cleat.relu`."""
        return _core.relu(self)

    def pow(self, exponent: Tensor | builtins.float) -> Tensor:
        """`cleat.pow`."""
        return _core.pow(self, exponent)

    def eq(self, other: Tensor | builtins.float) -> Tensor:
        """`cleat.equal`."""
        return _core.equal(self, other)

    def clamp(
        self, min: Tensor | builtins.float | None = None, max: Tensor | builtins.float | None = None
    ) -> Tensor:
        """`cleat.clip`, but in the common type of all three."""
        if isinstance(min, Tensor) or isinstance(max, Tensor):
            bounds = (each for each in (min, max) if isinstance(each, Tensor) and each.ndim)
            return _functions.clip(self.to(result_type(self, *bounds)), min, max)
        return _functions.clip(self, min, max)

    def matmul(self, other: Tensor) -> Tensor:
        """`cleat.matmul`."""
        return _core.matmul(self, other)

    def softmax(self, dim: builtins.int) -> Tensor:
        """Exponentials that sum to 1 along an axis."""
        return _core.softmax(self, dim)

    def log_softmax(self, dim: builtins.int) -> Tensor:
        """The logarithm of `softmax`."""
        return _core.log_softmax(self, dim)

    def masked_fill(self, mask: Tensor, value: builtins.float) -> Tensor:
        """With `value` where the mask holds."""
        return _core.where(mask, _core.full(self.device, (), self.dtype, value), self)

    def gather(self, dim: builtins.int, index: Tensor) -> Tensor:
        """For axis 0, `result[i, j] = self[index[i, j], j]`."""
        return _core.gather(self, dim, index)

    def scatter_add(self, dim: builtins.int, index: Tensor, src: Tensor) -> Tensor:
        """The reverse of `gather`, added to a copy. Sums repeat bit for bit."""
        return _core.scatter_add(self, dim, index, src)

    def sum(
        self,
        dim: Shape | None = None,
        keepdim: builtins.bool = False,
        *,
        dtype: DType | None = None,
    ) -> Tensor:
        """`cleat.sum`. Here and in `mean`, `var`, `std` and `norm`, `()` is all axes."""
        dim = None if isinstance(dim, _LISTS) and not dim else dim
        if dtype is None:
            return _core.sum(self, dim, keepdim)
        return _core.cast(_core.sum(_core.cast(self, dtype), dim, keepdim), dtype)

    def mean(self, dim: Shape | None = None, keepdim: builtins.bool = False) -> Tensor:
        """`cleat.mean`."""
        return _core.mean(self, None if isinstance(dim, _LISTS) and not dim else dim, keepdim)

    def var(
        self,
        dim: Shape | None = None,
        *,
        correction: builtins.int = 1,
        keepdim: builtins.bool = False,
    ) -> Tensor:
        """`cleat.var`, but with PyTorch's correction of 1."""
        return self._deviation(_core.variance, dim, keepdim, correction)

    def std(
        self,
        dim: Shape | None = None,
        *,
        correction: builtins.int = 1,
        keepdim: builtins.bool = False,
    ) -> Tensor:
        """`cleat.std`, but with PyTorch's correction of 1."""
        return self._deviation(_core.standard_deviation, dim, keepdim, correction)

    def _deviation(
        self,
        function: Callable[..., Tensor],
        dim: Shape | None,
        keepdim: builtins.bool,
        correction: builtins.int,
    ) -> Tensor:
        # In PyTorch, a truth that comes alone is `unbiased`.
        if isinstance(dim, builtins.bool) and not keepdim and correction == 1:
            return function(self, None, False, builtins.int(dim))
        return function(
            self, None if isinstance(dim, _LISTS) and not dim else dim, keepdim, correction
        )

    def norm(
        self, p: builtins.float = 2, dim: Shape | None = None, keepdim: builtins.bool = False
    ) -> Tensor:
        """The norm of order 1 or 2, of the folded elements as one vector."""
        if p not in (1, 2):
            raise InvalidArgument(f"norm: the order must be 1 or 2, got {p!r}")
        dim = None if isinstance(dim, _LISTS) and not dim else dim
        return _core.norm(self, dim, keepdim, builtins.int(p))

    def max(self, dim: builtins.int | Tensor | None = None, keepdim: builtins.bool = False) -> Any:
        """The largest element. Along an axis, `values` and `indices`; with a tensor, `maximum`."""
        if dim is None:
            return _core.max(self, None, keepdim)
        if isinstance(dim, Tensor):
            return _core.maximum(self, dim)
        return self._winners(_core.argmax(self, dim, True), dim, keepdim)

    def min(self, dim: builtins.int | Tensor | None = None, keepdim: builtins.bool = False) -> Any:
        """The smallest element. Along an axis, `values` and `indices`; with a tensor, `minimum`."""
        if dim is None:
            return _core.min(self, None, keepdim)
        if isinstance(dim, Tensor):
            return _core.minimum(self, dim)
        return self._winners(_core.argmin(self, dim, True), dim, keepdim)

    def _winners(self, indices: Tensor, dim: builtins.int, keepdim: builtins.bool) -> Extremes:
        pair = self.gather(dim, indices), indices
        return Extremes(*(each if keepdim else each.squeeze(dim) for each in pair))

    def argmax(self, dim: builtins.int | None = None, keepdim: builtins.bool = False) -> Tensor:
        """`cleat.argmax`."""
        return _core.argmax(self, dim, keepdim)

    def argmin(self, dim: builtins.int | None = None, keepdim: builtins.bool = False) -> Tensor:
        """`cleat.argmin`."""
        return _core.argmin(self, dim, keepdim)

    def all(self, dim: Shape | None = None, keepdim: builtins.bool = False) -> Tensor:
        """`cleat.all`."""
        return _core.all(self, dim, keepdim)

    def any(self, dim: Shape | None = None, keepdim: builtins.bool = False) -> Tensor:
        """`cleat.any`."""
        return _core.any(self, dim, keepdim)

    # ---- Updates in place, which return the tensor ----

    def copy_(self, src: object, non_blocking: builtins.bool = False) -> Tensor:
        """Takes the values of a tensor on any device, or of an array, broadcast."""
        return _indexing.assign(self, src)

    def fill_(self, value: Tensor | builtins.float) -> Tensor:
        """Sets every element."""
        return _indexing.assign(self, value)

    def zero_(self) -> Tensor:
        """Sets every element to 0."""
        return _indexing.assign(self, 0)

    def add_(self, other: Tensor | builtins.float, *, alpha: builtins.float = 1) -> Tensor:
        """`+= alpha * other`."""
        return self.__iadd__(other if alpha == 1 else self._scaled(other, alpha))

    def sub_(self, other: Tensor | builtins.float, *, alpha: builtins.float = 1) -> Tensor:
        """`-= alpha * other`."""
        return self.__isub__(other if alpha == 1 else self._scaled(other, alpha))

    def _scaled(self, other: Any, alpha: builtins.float) -> Any:
        """In the type in which the update is computed, so that only its result is rounded."""
        if not hasattr(other, "__dlpack__"):
            return alpha * other
        other = other if isinstance(other, Tensor) else _exchange.asarray(other, device=self.device)
        least = DType.float32 if self.is_floating_point() else self.dtype
        return alpha * other.to(result_type(self, other, least))

    def mul_(self, other: Tensor | builtins.float) -> Tensor:
        """`*= other`."""
        return self.__imul__(other)

    def div_(self, other: Tensor | builtins.float) -> Tensor:
        """`/= other`."""
        return self.__itruediv__(other)

    def clamp_(
        self, min: builtins.float | None = None, max: builtins.float | None = None
    ) -> Tensor:
        """Limits each element to [`min`, `max`]."""
        result = self.clamp(min, max)
        if result.is_floating_point() and not self.is_floating_point():
            raise TypeError("An update in place cannot store floats in a tensor of integers")
        return _indexing.assign(self, result)

    def uniform_(self, a: builtins.float = 0, b: builtins.float = 1, /) -> Tensor:
        """Draws from [`a`, `b`)."""
        _random.fill(_core.fill_uniform, self, a, b)
        return self

    def normal_(self, mean: builtins.float = 0, std: builtins.float = 1) -> Tensor:
        """Draws from a normal distribution."""
        _random.fill(_core.fill_normal, self, mean, std)
        return self

    def bernoulli_(self, p: builtins.float = 0.5) -> Tensor:
        """Draws 1 with probability `p`, else 0."""
        _random.fill(_core.fill_bernoulli, self, p)
        return self

    # ---- Python's protocols ----

    def __getitem__(self, key: Any) -> Tensor:
        view = _core.basic_index(self, key)
        return _indexing.get_item(self, key) if view is None else view

    def __setitem__(self, key: Any, value: object) -> None:
        _indexing.set_item(self, key, value)

    def __len__(self) -> builtins.int:
        if self.ndim == 0:
            raise TypeError("A tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: Tensor | builtins.float) -> builtins.bool:
        return builtins.bool(self.eq(value).any())

    def __neg__(self) -> Tensor:
        return _core.negative(self)

    def __pos__(self) -> Tensor:
        return _core.clone(self)

    def __abs__(self) -> Tensor:
        return _core.abs(self)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self._compare(_core.equal, other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self._compare(_core.not_equal, other)

    # A list raises TypeError here, since Python's fallback would call it unequal.
    def _compare(self, function: Callable[[Tensor, Any], Tensor], other: Any) -> Tensor:
        if not isinstance(other, Tensor) and hasattr(other, "__dlpack__"):
            other = _exchange.asarray(other, device=self.device)
        is_operand = hasattr(other, "__float__") or isinstance(other, list | tuple)
        return function(self, other) if is_operand else cast("Tensor", NotImplemented)

    def __invert__(self) -> Tensor:
        _require_truths(self)
        return _core.logical_not(self)

    def __and__(self, other: Tensor | builtins.bool) -> Tensor:
        _require_truths(self, other)
        return _core.logical_and(self, other)

    def __or__(self, other: Tensor | builtins.bool) -> Tensor:
        _require_truths(self, other)
        return _core.logical_or(self, other)

    def __xor__(self, other: Tensor | builtins.bool) -> Tensor:
        _require_truths(self, other)
        return _core.logical_xor(self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __iand__(self, other: Tensor | builtins.bool) -> Tensor:
        return self.copy_(self & other)

    def __ior__(self, other: Tensor | builtins.bool) -> Tensor:
        return self.copy_(self | other)

    def __ixor__(self, other: Tensor | builtins.bool) -> Tensor:
        return self.copy_(self ^ other)

    def __bool__(self) -> builtins.bool:
        return builtins.bool(self.item())

    def __int__(self) -> builtins.int:
        return builtins.int(self.item())

    def __float__(self) -> builtins.float:
        return builtins.float(self.item())

    def __index__(self) -> builtins.int:
        if self.ndim > 0 or self.dtype.is_floating_point:
            raise TypeError("Only an integer tensor with no axes is an index")
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.ndim == 0 else object.__format__(self, spec)

    def __repr__(self) -> str:
        return describe(self, type(self).__name__)

    def __array__(
        self, dtype: DTypeLike | None = None, copy: builtins.bool | None = None
    ) -> NDArray[Any]:
        array = _exchange.to_numpy(self, copy=copy)
        if copy is False and dtype is not None and array.dtype != dtype:
            raise InvalidArgument(f"copy=False, but the tensor is {self.dtype}")
        return array if dtype is None else array.astype(dtype, copy=False)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in _API_VERSIONS:
            raise InvalidArgument(
                f"The array API's versions are {', '.join(_API_VERSIONS)}; got {api_version!r}"
            )
        return sys.modules["cleat"]

    def __dlpack__(
        self,
        /,
        *,
        stream: object = None,
        max_version: tuple[builtins.int, builtins.int] | None = None,
        dl_device: tuple[builtins.int, builtins.int] | None = None,
        copy: builtins.bool | None = None,
    ) -> Any:
        # For OpenCL any stream is served, since an export waits for the device.
        if stream not in (None, -1) and self.device.id < 0:
            raise InvalidArgument(f"__dlpack__: the CPU has no stream, got {stream!r}")
        return _exchange.to_dlpack(self, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]:
        return _exchange.dlpack_device(self)

    def __copy__(self: _Self) -> _Self:
        return _restored(type(self), self, self.dtype, self.device, self.requires_grad)

    def __deepcopy__(self: _Self, memo: object) -> _Self:
        values = self.detach().clone()
        return _restored(type(self), values, self.dtype, self.device, self.requires_grad)

    def __reduce__(self) -> tuple[Any, ...]:
        values = _exchange.to_numpy(self, copy=True)
        return _restored, (type(self), values, self.dtype, self.device, self.requires_grad)


def _restored(
    kind: type[_Self], values: object, dtype: DType, device: DeviceLike, requires_grad: bool
) -> _Self:
    copy = None if isinstance(values, Tensor) else True
    x = kind(_exchange.asarray(values, dtype=dtype, device=device, copy=copy))
    return x.requires_grad_(requires_grad)


def _require_truths(*operands: Tensor | bool) -> None:
    if not all(isinstance(x, bool) or getattr(x, "dtype", None) is DType.bool for x in operands):
        raise TypeError("& | ^ and ~ take truths; cleat has no bitwise functions of integers")


def describe(x: Tensor, name: str) -> str:
    options = np.get_printoptions()
    is_long = x.numel() > options["threshold"]
    details = [f"shape={x.shape}"] if is_long or x.numel() == 0 else []
    details += [f"dtype={x.dtype.name}", f"device='{x.device}'"]
    details += ["requires_grad=True"] if x.requires_grad else []
    if _core.is_recording():
        return f"{name}(<not read in a recording>, {', '.join(details)})"
    # Only the corners that get printed leave the device, with a spare row where "..." goes.
    shown, edge = x.detach(), options["edgeitems"]
    for axis, size in enumerate(x.shape if is_long else ()):
        if size > 2 * edge:
            shown = shown[(*[slice(None)] * axis, [*range(edge + 1), *range(-edge, 0)])]
    values = np.array2string(
        _exchange.to_numpy(shown, copy=True),
        separator=", ",
        prefix=f"{name}(",
        precision=min(options["precision"], 4),
        threshold=0 if is_long else sys.maxsize,
    )
    return f"{name}({values}, {', '.join(details)})"
