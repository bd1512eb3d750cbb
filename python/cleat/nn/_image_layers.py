"""Layers for images, with PyTorch's parameter names, layouts and first values."""

from __future__ import annotations

from cleat._core import dtype as DType
from cleat._creation import empty, ones, zeros
from cleat._devices import DeviceLike
from cleat._errors import InvalidArgument, Unsupported
from cleat._tensor import Tensor
from cleat.nn import _windows, init
from cleat.nn._module import Module, Parameter
from cleat.nn._windows import Size, pair


class _Convolution(Module):
    in_channels: int
    out_channels: int
    kernel_size: tuple[int, int]

    def _make(
        self,
        first_axes: tuple[int, int],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: DeviceLike | None,
        dtype: DType | None,
    ) -> None:
        if padding_mode != "zeros":
            raise Unsupported(f"Convolutions pad only with zeros, got {padding_mode!r}")
        if groups < 1 or self.in_channels % groups or self.out_channels % groups:
            raise InvalidArgument(
                f"{groups} groups must divide {self.in_channels} and {self.out_channels} channels"
            )
        self.groups = groups
        shape = first_axes[0], first_axes[1] // groups, *self.kernel_size
        self.weight = Parameter(empty(shape, dtype=dtype, device=device))
        home = self.weight.device
        self.bias = Parameter(empty(self.out_channels, dtype=dtype, device=home)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws them anew."""
        bound = max(self.weight.shape[1] * self.kernel_size[0] * self.kernel_size[1], 1) ** -0.5
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"


class Conv2d(_Convolution):
    """`functional.conv2d`. The only `padding_mode` is zeros."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = pair(kernel_size)
        self.stride = pair(stride)
        self.padding = padding if isinstance(padding, str) else pair(padding)
        self.dilation = pair(dilation)
        self._make((out_channels, in_channels), groups, bias, padding_mode, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        window = self.stride, self.padding, self.dilation
        return _windows.conv2d(input, self.weight, self.bias, *window, self.groups)


class ConvTranspose2d(_Convolution):
    """`functional.conv_transpose2d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = pair(kernel_size)
        self.stride = pair(stride)
        self.padding = pair(padding)
        self.output_padding = pair(output_padding)
        self.dilation = pair(dilation)
        self._make((in_channels, out_channels), groups, bias, padding_mode, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        window = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return _windows.conv_transpose2d(input, self.weight, self.bias, *window)


class MaxPool2d(Module):
    """`functional.max_pool2d`."""

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.dilation = dilation
        self.ceil_mode = ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return _windows.max_pool2d(input, *window, self.ceil_mode)


class AvgPool2d(Module):
    """`functional.avg_pool2d`."""

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return _windows.avg_pool2d(input, *window, self.ceil_mode, self.count_include_pad)


class AdaptiveAvgPool2d(Module):
    """`functional.adaptive_avg_pool2d`."""

    def __init__(self, output_size: Size) -> None:
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return _windows.adaptive_avg_pool2d(input, self.output_size)


class AdaptiveMaxPool2d(Module):
    """`functional.adaptive_max_pool2d`."""

    def __init__(self, output_size: Size) -> None:
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return _windows.adaptive_max_pool2d(input, self.output_size)


class _BatchNorm(Module):
    _ranks: tuple[int, ...]
    running_mean: Tensor | None = None
    running_var: Tensor | None = None
    num_batches_tracked: Tensor | None = None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        if momentum is None:
            raise Unsupported("Batch norm keeps no cumulative average, so it needs a momentum")
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats
        one = ones(num_features, dtype=dtype, device=device)
        zero = zeros(num_features, dtype=dtype, device=one.device)
        self.weight = Parameter(one.clone()) if affine else None
        self.bias = Parameter(zero.clone()) if affine else None
        if track_running_stats:
            self.register_buffer("running_mean", zero)
            self.register_buffer("running_var", one)
            count = zeros((), dtype=DType.int64, device=one.device)
            self.register_buffer("num_batches_tracked", count)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise InvalidArgument(f"{type(self).__name__}: needs {ranks} axes, got {input.shape}")
        # As in PyTorch, turning the tracking off later keeps the statistics as they are.
        tracks = self.training and self.track_running_stats
        mean, variance = (
            (None, None) if self.training and not tracks else (self.running_mean, self.running_var)
        )
        by_batch = self.training or self.running_mean is None
        settings = self.weight, self.bias, by_batch, self.momentum, self.eps
        result = _windows.batch_norm(input, mean, variance, *settings)
        if tracks and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
        return result


class BatchNorm1d(_BatchNorm):
    """`functional.batch_norm`, for vectors and sequences."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`functional.batch_norm`, for images."""

    _ranks = (4,)
