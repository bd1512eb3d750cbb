"""Types for the modules that `Tensor` is built from, which cannot import it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

# Every tensor is an instance of the compiled base class, so that will do at run time.
if TYPE_CHECKING:
    from cleat._tensor import Tensor
else:
    from cleat._core import TensorBase as Tensor

__all__ = ["Shape", "Tensor"]

Shape: TypeAlias = int | Sequence[int]
