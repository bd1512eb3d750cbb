"""Layers, with PyTorch's parameter names, layouts and first values."""

from __future__ import annotations

from cleat._core import dtype as DType
from cleat._creation import empty
from cleat._devices import DeviceLike
from cleat._errors import InvalidArgument
from cleat._tensor import Tensor
from cleat.nn import functional, init
from cleat.nn._module import Module, Parameter


class Linear(Module):
    """`input @ weight.T + bias`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        self.in_features = in_features
        self.out_features = out_features
        self.weight = Parameter(empty(out_features, in_features, dtype=dtype, device=device))
        home = self.weight.device
        self.bias = Parameter(empty(out_features, dtype=dtype, device=home)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws them anew."""
        bound = self.in_features**-0.5 if self.in_features else 0
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"


class Embedding(Module):
    """A table of vectors."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        self.weight = Parameter(empty(num_embeddings, embedding_dim, dtype=dtype, device=device))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws them anew."""
        init.normal_(self.weight)

    def forward(self, input: Tensor) -> Tensor:
        return functional.embedding(input, self.weight)


class Identity(Module):
    """Returns its input."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        return input


class Flatten(Module):
    """By default, makes each sample a vector."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim = start_dim
        self.end_dim = end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class _MaybeInPlace(Module):
    inplace = False

    def __init__(self, inplace: bool = False) -> None:
        if inplace:  # Printing shows only what is set.
            self.inplace = inplace


class Dropout(_MaybeInPlace):
    """`functional.dropout` while training."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise InvalidArgument(f"Dropout: p must be in [0, 1], got {p}")
        self.p = p
        super().__init__(inplace)

    def forward(self, input: Tensor) -> Tensor:
        return functional.dropout(input, self.p, self.training, self.inplace)


class ReLU(_MaybeInPlace):
    """`functional.relu`."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.relu(input, self.inplace)


class LeakyReLU(_MaybeInPlace):
    """`functional.leaky_relu`."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope
        super().__init__(inplace)

    def forward(self, input: Tensor) -> Tensor:
        return functional.leaky_relu(input, self.negative_slope, self.inplace)


class ELU(_MaybeInPlace):
    """`functional.elu`."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha
        super().__init__(inplace)

    def forward(self, input: Tensor) -> Tensor:
        return functional.elu(input, self.alpha, self.inplace)


class SiLU(_MaybeInPlace):
    """`functional.silu`."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.silu(input, self.inplace)


class GELU(Module):
    """`functional.gelu`."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return functional.gelu(input, self.approximate)


class Sigmoid(Module):
    """`functional.sigmoid`."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.sigmoid(input)


class Tanh(Module):
    """`functional.tanh`."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.tanh(input)


class Softplus(Module):
    """`functional.softplus`."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.softplus(input)


class Softsign(Module):
    """`functional.softsign`."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.softsign(input)


class Softmax(Module):
    """`functional.softmax`."""

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return functional.softmax(input, self.dim)


class LogSoftmax(Module):
    """`functional.log_softmax`."""

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return functional.log_softmax(input, self.dim)
