"""`Tensor`, with Python's protocols. Most of its other methods are in `_methods`."""

from __future__ import annotations

import builtins
import operator
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, TypeVar, cast

from numpy.typing import DTypeLike, NDArray

from cleat import _core, _exchange, _indexing
from cleat._core import dtype as DType
from cleat._devices import DeviceLike
from cleat._errors import InvalidArgument
from cleat._methods import conversions, math, reductions, updates, views
from cleat._printing import describe

_Self = TypeVar("_Self", bound="Tensor")
_API_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"


class Size(int):
    """The array API's `x.size` is a count, and PyTorch's is a method. This is both."""

    shape: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]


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

    to = conversions.to
    to_device = conversions.to_device
    cpu = conversions.cpu
    type_as = conversions.type_as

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

    clone = conversions.clone
    is_contiguous = conversions.is_contiguous
    contiguous = conversions.contiguous
    numpy = conversions.numpy
    tolist = conversions.tolist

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

    t = views.t
    transpose = views.transpose
    permute = views.permute
    reshape = views.reshape
    view = views.view
    view_as = views.view_as
    expand = views.expand
    flatten = views.flatten
    unsqueeze = views.unsqueeze
    squeeze = views.squeeze
    split = views.split
    chunk = views.chunk
    unbind = views.unbind

    # ---- Math ----

    abs = math.abs
    sqrt = math.sqrt
    rsqrt = math.rsqrt
    exp = math.exp
    log = math.log
    round = math.round
    tanh = math.tanh
    sigmoid = math.sigmoid
    relu = math.relu
    pow = math.pow
    eq = math.eq
    clamp = math.clamp
    matmul = math.matmul
    softmax = math.softmax
    log_softmax = math.log_softmax
    masked_fill = math.masked_fill
    gather = math.gather
    scatter_add = math.scatter_add

    # ---- Reductions ----

    sum = reductions.sum
    mean = reductions.mean
    var = reductions.var
    std = reductions.std
    norm = reductions.norm
    max = reductions.max
    min = reductions.min
    argmax = reductions.argmax
    argmin = reductions.argmin
    all = reductions.all
    any = reductions.any

    # ---- Updates in place, which return the tensor ----

    copy_ = updates.copy_
    fill_ = updates.fill_
    zero_ = updates.zero_
    add_ = updates.add_
    sub_ = updates.sub_
    mul_ = updates.mul_
    div_ = updates.div_
    clamp_ = updates.clamp_
    uniform_ = updates.uniform_
    normal_ = updates.normal_
    bernoulli_ = updates.bernoulli_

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
        return _core.bitwise_invert(self)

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
