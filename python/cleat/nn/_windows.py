"""Convolution, pooling and batch norm as functions. `functional` publishes them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

from cleat import _core
from cleat._errors import InvalidArgument, Unsupported
from cleat._tensor import Tensor

Size: TypeAlias = int | Sequence[int]


def pair(size: Size) -> tuple[int, int]:
    sizes = list(size) if isinstance(size, Sequence) else [size]
    if len(sizes) not in (1, 2):
        raise InvalidArgument(f"A size is one number, or two for height and width; got {size!r}")
    return operator.index(sizes[0]), operator.index(sizes[-1])


def _batched(input: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """An image by itself counts as a batch of one."""
    return function(input.unsqueeze(0)).squeeze(0) if input.ndim == 3 else function(input)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves images. `padding` may be `"same"` or `"valid"`. The result is channels-last."""
    if isinstance(padding, str):
        if padding != "valid" and (padding != "same" or pair(stride) != (1, 1)):
            raise InvalidArgument(
                f"conv2d: padding is 'valid', or 'same' with a stride of 1; got {padding!r}"
            )
        spans = zip(pair(weight.shape[-2:]), pair(dilation), strict=True)
        totals = [(size - 1) * gap if padding == "same" else 0 for size, gap in spans]
        if any(total % 2 for total in totals):
            widths = [(0, 0)] * (input.ndim - 2) + [(0, total % 2) for total in totals]
            input = _core.pad(input, widths, 0)
        padding = [total // 2 for total in totals]
    window = pair(stride), pair(padding), pair(dilation)
    return _batched(input, lambda x: _core.convolve(x, weight, bias, *window, groups, None))


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Tensor:
    """What `conv2d` passes back, which enlarges images by the stride."""
    window, extra = (pair(stride), pair(padding), pair(dilation)), pair(output_padding)
    return _batched(input, lambda x: _core.convolve(x, weight, bias, *window, groups, extra))


def max_pool2d(
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value under each position of a window."""
    steps = kernel_size if stride is None else stride
    window = pair(kernel_size), pair(steps), pair(padding), pair(dilation)
    return _batched(input, lambda x: _core.max_pool(x, *window, ceil_mode, True))


def avg_pool2d(
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean under each position of a window."""
    steps = kernel_size if stride is None else stride
    window = pair(kernel_size), pair(steps), pair(padding), (1, 1)
    return _batched(input, lambda x: _core.average_pool(x, *window, ceil_mode, count_include_pad))


def _window_for(input: Tensor, output_size: Size) -> tuple[int, int]:
    (height, width), (rows, columns) = pair(input.shape[-2:]), pair(output_size)
    if min(rows, columns) < 1 or height % rows or width % columns:
        raise Unsupported(
            f"Adaptive pooling needs an output size that divides {height, width}, got {output_size}"
        )
    return height // rows, width // columns


def adaptive_avg_pool2d(input: Tensor, output_size: Size) -> Tensor:
    """`avg_pool2d` down to a size that divides the image's. 1 is global pooling."""
    if pair(output_size) == (1, 1):
        return input.mean((-2, -1), keepdim=True)
    return avg_pool2d(input, _window_for(input, output_size))


def adaptive_max_pool2d(input: Tensor, output_size: Size) -> Tensor:
    """`max_pool2d` down to a size that divides the image's."""
    return max_pool2d(input, _window_for(input, output_size))


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel, axis 1, by the batch if `training`, else by the running values."""
    return _core.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
