"""Convolution and pooling, with their gradients, as sums over a window's taps."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from cleat.nn import functional as F
from differential.case import leaf
from differential.types import FLOATS


class Window(NamedTuple):
    """Each field is a pair, for height and width."""

    taps: tuple
    stride: tuple
    padding: tuple
    dilation: tuple

    def positions(self, image, rounded=math.floor):
        counts = []
        for size, taps, stride, padding, dilation in zip(image, *self, strict=True):
            count = rounded((size + 2 * padding - (taps - 1) * dilation - 1) / stride) + 1
            starts_outside = rounded is math.ceil and (count - 1) * stride >= size + padding
            counts.append(count - starts_outside)
        return tuple(counts)

    def padded(self, images, value=0):
        """With room beyond the padding for a last window that hangs over."""
        widths = [(pad, pad + step) for pad, step in zip(self.padding, self.stride, strict=True)]
        return np.pad(images, [(0, 0), (0, 0), *widths], constant_values=value)

    def inside(self, padded, image):
        (top, left), (height, width) = self.padding, image
        return padded[..., top : top + height, left : left + width]

    def each_tap(self, positions):
        """The tap, and the index of the padded pixels that it meets."""
        for tap in itertools.product(*map(range, self.taps)):
            spans = zip(tap, self.dilation, self.stride, positions, strict=True)
            yield tap, (..., *(slice(t * d, t * d + s * n, s) for t, d, s, n in spans))


def window_and_image(case, pools, dilates):
    def pair(*choices):
        first = case.choice(choices)
        return first, first if case.chance(0.7) else case.choice(choices)

    taps = pair(1, 2, 2, 3, 3, 5, 17) if pools else pair(1, 1, 2, 3, 3, 3, 5, 7)
    padding = tuple(case.randint(0, size // 2 + (not pools)) for size in taps)
    window = Window(taps, pair(1, 1, 2, 2, 3), padding, pair(1, 1, 1, 2) if dilates else (1, 1))
    spans = zip(taps, window.dilation, strict=True)
    most = round(case.budget**0.28)
    case.note(**window._asdict())
    return window, tuple((size - 1) * gap + case.size(most) for size, gap in spans)


def images(case, shape, dtype, low, high, wild=False):
    order = (0, 2, 3, 1) if case.chance(0.5) else None
    return case.array(shape, dtype, low, high, wild=wild, order=order)


def convolve(window, groups, x, w, dy):
    """The result, and the gradients of x and w."""

    def grouped(array):
        return array.reshape(len(array), groups, array.shape[1] // groups, *array.shape[2:])

    padded, filters = grouped(window.padded(x)), w.reshape(groups, -1, *w.shape[1:])
    slopes = grouped(dy)
    y, dx, dw = np.zeros_like(slopes), np.zeros_like(padded), np.zeros_like(filters)
    for (i, j), at in window.each_tap(dy.shape[2:]):
        y += np.einsum("ngchw,gfc->ngfhw", padded[at], filters[..., i, j])
        dx[at] += np.einsum("ngfhw,gfc->ngchw", slopes, filters[..., i, j])
        dw[..., i, j] = np.einsum("ngfhw,ngchw->gfc", slopes, padded[at])
    return y.reshape(dy.shape), window.inside(dx, x.shape[2:]).reshape(x.shape), dw.reshape(w.shape)


def convolution(case):
    """A transposed one is what the plain one passes back, so the two share their reference."""
    dtype, transposes = case.dtype(FLOATS), case.chance(0.3)
    window, image = window_and_image(case, pools=False, dilates=True)
    groups = case.choice((1, 1, 1, 2, 4, 17))
    most = max(round(case.budget**0.33) // groups, 1)
    batch, channels, filters = case.size(3, 0), case.size(most), case.size(most)
    case.is_whole = case.chance(0.5)
    case.note(groups=groups, transposes=transposes, whole=case.is_whole)
    positions = window.positions(image)
    x = images(case, (batch, groups * channels, *image), dtype, -2, 2)
    w = images(case, (groups * filters, channels, *window.taps), dtype, -2, 2)
    dy = images(case, (batch, groups * filters, *positions), dtype, -2, 2)
    operands = x.values, w.values, dy.values
    wanted = convolve(window, groups, *operands)
    sizes = convolve(window, groups, *map(np.abs, operands))

    weights = leaf(w)
    if transposes:
        source = leaf(dy)
        spans = zip(image, *window, strict=True)
        extra = [(n + 2 * p - (t - 1) * d - 1) % s for n, t, s, p, d in spans]
        result = F.conv_transpose2d(
            source, weights, None, window.stride, window.padding, extra, groups, window.dilation
        )
        result.backward(x.tensor)
        got = source.grad, result, weights.grad
    else:
        source = leaf(x)
        result = F.conv2d(source, weights, None, *window[1:], groups)
        result.backward(dy.tensor)
        got = result, source.grad, weights.grad
    length = max(math.prod(window.taps) * max(channels, filters), batch * math.prod(positions))
    error = case.error_of_sums(dtype, length)
    for what, ours, theirs, size in zip(("y", "dx", "dw"), got, wanted, sizes, strict=True):
        case.check(ours, theirs, dtype, error * size, what)


def pooling(case):
    dtype, takes_max = case.dtype(FLOATS), case.chance(0.5)
    window, image = window_and_image(case, pools=True, dilates=takes_max)
    ceil_mode, counts_padding = case.chance(0.3), case.chance(0.5)
    case.note(max=takes_max, ceil_mode=ceil_mode, count_include_pad=counts_padding)
    channels = case.size(min(max(case.budget // math.prod(image), 5), 257))
    x = images(case, (case.size(3, 0), channels, *image), dtype, -9, 9, wild=takes_max)
    source = leaf(x)
    positions = window.positions(image, math.ceil if ceil_mode else math.floor)
    taps = [at for _, at in window.each_tap(positions)]
    is_inside = window.padded(np.ones((1, 1, *image), bool))
    padded = window.padded(x.values)
    error = case.error_of_sums(dtype, len(taps))
    if takes_max:
        result = F.max_pool2d(source, *window, ceil_mode=ceil_mode)
        wanted, winners = -np.inf, -1
        for tap, at in enumerate(taps):
            wins = is_inside[at] & ((padded[at] > wanted) | np.isnan(padded[at]) | (winners < 0))
            wanted, winners = np.where(wins, padded[at], wanted), np.where(wins, tap, winners)
        case.check(result, wanted, dtype, signed=True)
        shares = [winners == tap for tap in range(len(taps))]
    else:
        result = F.avg_pool2d(source, *window[:3], ceil_mode, counts_padding)
        if counts_padding:
            is_inside[..., : -window.stride[0], : -window.stride[1]] = True
        share = 1 / sum(is_inside[at] for at in taps)
        wanted, size = (sum(each[at] for at in taps) * share for each in (padded, abs(padded)))
        case.check(result, wanted, dtype, error * size)
        shares = [share] * len(taps)
    dy = case.backward(result)
    sums = np.zeros((2, *padded.shape))
    for at, share in zip(taps, shares, strict=True):
        sums[at] += [dy * share, abs(dy) * share]
    wanted, size = window.inside(sums, image)
    case.check(source.grad, wanted, dtype, error * size, "the gradient")
