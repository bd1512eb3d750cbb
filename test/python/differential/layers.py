"""Softmax, losses and norms, with their gradients."""

import math

import numpy as np

from cleat.nn import functional as F
from differential import types
from differential.case import leaf
from differential.elementwise import sigmoid
from differential.sums import deviations, values_with_spread
from differential.types import FLOATS


def total(values, axis=None):
    return values.astype(np.longdouble).sum(axis, keepdims=True).astype(float)


def log_softmax(values, axis):
    shifted = values - values.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(total(np.exp(shifted), axis))


def softmax(case):
    shape, dtype = case.shape((1, 2, 2, 2, 3, 4)), case.dtype(FLOATS)
    axis, takes_log = case.choice((-1, case.axis(len(shape)))), case.chance(0.5)
    case.note(axis=axis, log=takes_log)
    wild = case.chance(0.3)
    x = case.array(shape, dtype, *case.choice(((-9, 9), (990, 1000))), wild=wild)
    source = leaf(x)
    result = (F.log_softmax if takes_log else F.softmax)(source, axis)
    logs = log_softmax(x.values, axis)
    error = (48 + 4 * np.minimum(np.abs(logs), 1e300)) * types.rounding(dtype)
    wanted = logs if takes_log else np.exp(logs)
    case.check(result, wanted, dtype, error if takes_log else error * wanted)
    if wild:
        return
    y, dy = result.detach().numpy().astype(float), case.backward(result)  # It goes by the stored y.
    if takes_log:
        wanted, size = dy - np.exp(y) * total(dy, axis), abs(dy) + np.exp(y) * total(abs(dy), axis)
    else:
        wanted, size = y * (dy - total(dy * y, axis)), y * (abs(dy) + total(abs(dy * y), axis))
    case.check(source.grad, wanted, dtype, 48 * types.rounding(dtype) * size, "the gradient")


def check_loss(case, result, losses, sizes, reduction, divisor):
    """Returns the gradient that each of the losses gets."""
    dtype = result.dtype.name
    divisor = divisor if reduction == "mean" else np.float64(1)
    if reduction != "none":
        losses, sizes = (total(each).reshape(()) / divisor for each in (losses, sizes))
    case.check(result, losses, dtype, 64 * types.rounding(dtype) * sizes)
    return case.backward(result) / divisor


def loss(case):
    name = case.choice(("mse_loss", "l1_loss", "binary_cross_entropy_with_logits"))
    shape, dtype = case.shape(), case.dtype(FLOATS)
    reduction = case.choice(("mean", "sum", "none"))
    case.note(function=name, reduction=reduction)
    reach = case.choice((9, 900))  # Whose square no float16 holds.
    x = case.array(shape, dtype, -reach, reach)
    target = case.array(shape, dtype, *((0, 1) if "cross" in name else (-reach, reach)))
    source, apart = leaf(x), x.values - target.values
    result = getattr(F, name)(source, target.tensor, reduction=reduction)
    assert result.dtype.name == types.arithmetic(dtype), f"the loss is {result.dtype}"
    if "cross" in name:
        losses = np.logaddexp(x.values, 0) - x.values * target.values
        sizes, slopes = np.abs(x.values) + 1, sigmoid(x.values) - target.values
    else:
        losses, slopes = (
            (apart**2, 2 * apart) if name == "mse_loss" else (abs(apart), np.sign(apart))
        )
        sizes = losses
    dy = check_loss(case, result, losses, sizes, reduction, np.float64(math.prod(shape)))
    error = 16 * types.rounding(dtype) * np.abs(dy) * (np.abs(slopes) + 1)
    case.check(source.grad, dy * slopes, dtype, error, "the gradient")


def label_loss(case):
    name = case.choice(("cross_entropy", "cross_entropy", "nll_loss"))
    (rows, classes), dtype = case.shape([2], least=1), case.dtype(FLOATS)
    reduction, ignored = case.choice(("mean", "sum", "none")), case.choice((-100, 0))
    case.note(function=name, reduction=reduction, ignore_index=ignored)
    x = case.array((rows, classes), dtype, *case.choice(((-9, 9), (-1000, -990))))
    labels = case.array((rows,), case.choice(("int64", "int32")), 0, classes)
    weights = case.array((classes,), dtype, 0.5, 2) if case.chance(0.3) else None
    source = leaf(x)
    result = getattr(F, name)(
        source, labels.tensor, weights and weights.tensor, ignore_index=ignored, reduction=reduction
    )
    factors = (labels.values != ignored) * (weights.values[labels.values] if weights else 1.0)
    logs = log_softmax(x.values, 1) if name == "cross_entropy" else x.values
    chosen = np.arange(classes) == labels.values[:, None]
    losses = -logs[chosen] * factors
    dy = check_loss(case, result, losses, abs(losses) + factors, reduction, total(factors)[0])
    if not factors.any():
        return
    scale = (dy * factors)[:, None]
    shares = np.exp(logs) if name == "cross_entropy" else 0
    wanted = scale * (shares - chosen)
    error = 96 * types.rounding(dtype) * np.abs(scale) * (shares + chosen)
    if dtype == "bfloat16":  # The slope is stored before the loss's own gradient is known.
        error = error + 2.0**-8 * np.abs(wanted)
    case.check(source.grad, wanted, dtype, error, "the gradient")


def norm(case):
    name = case.choice(("layer_norm", "layer_norm", "rms_norm", "batch_norm", "batch_norm"))
    by_channels = name == "batch_norm"
    shape = case.shape((2, 3, 4, 4) if by_channels else (1, 2, 2, 3), least=1)
    if by_channels and math.prod(shape) == shape[1]:
        shape = (2, *shape[1:])
    dtype, rank = case.dtype(FLOATS), len(shape)
    wide, epsilon = types.arithmetic(dtype), case.choice((1e-5, 1e-2))
    case.note(function=name, eps=epsilon)
    x = values_with_spread(case, shape, dtype)
    own = 1 if by_channels else rank - 1  # The parameters' axis.
    others = tuple(axis for axis in range(rank) if axis != own)
    axes = others if by_channels else (own,)
    weight, bias = (case.array((shape[own],), wide, -2, 2) for _ in range(2))
    source, factors, shifts = leaf(x), leaf(weight), leaf(bias)
    w, b = (np.expand_dims(each.values, others) for each in (weight, bias))
    if name == "rms_norm":
        result, b = F.rms_norm(source, shape[-1:], factors, epsilon), 0
    elif by_channels:
        running = [case.upload(np.ones(shape[1]), wide).tensor for _ in range(2)]
        result = F.batch_norm(source, *running, factors, shifts, True, 0.25, epsilon)
    else:
        result = F.layer_norm(source, shape[-1:], factors, shifts, epsilon)

    length = math.prod(shape[axis] for axis in axes)

    def mean(values):
        return total(values, axes) / length

    centred = x.values if name == "rms_norm" else deviations(x.values, axes)
    variance = mean(centred**2)
    inverse = 1 / np.sqrt(variance + epsilon)
    normal = centred * inverse
    # Relative to the largest, so that equal numbers must give just the bias.
    error = 128 * types.rounding(dtype)
    slip = error * np.abs(normal).max(axes, keepdims=True)
    case.check(result, normal * w + b, dtype, slip * abs(w) + 2 * types.rounding(dtype) * abs(b))
    if by_channels:
        samples = mean(x.values), variance * length / (length - 1)
        sizes = mean(np.abs(x.values)), samples[1]
        for got, sample, size in zip(running, samples, sizes, strict=True):
            wanted = 0.75 + 0.25 * sample.ravel()
            case.check(got, wanted, wide, error * (1 + size.ravel()), "a running statistic")

    if name == "layer_norm":  # Backward has the mean only as it was rounded.
        middle = mean(x.values)
        slip = slip + 2 * types.rounding(dtype) * abs(middle) * inverse * (variance > 0)
    dy = case.backward(result)
    slopes = dy * w
    by_mean = 0 if name == "rms_norm" else mean(slopes)
    wanted = (slopes - by_mean - normal * mean(slopes * normal)) * inverse
    size = np.abs(slopes).max(axes, keepdims=True) * inverse
    case.check(source.grad, wanted, dtype, size * (error + 3 * slip + slip**2), "x's gradient")
    wanted, bound = (total(each, others).ravel() for each in (dy * normal, abs(dy) * slip))
    case.check(factors.grad, wanted, wide, 2 * bound, "the weight's gradient")
    if name != "rms_norm":
        wanted, size = (total(each, others).ravel() for each in (dy, abs(dy)))
        case.check(shifts.grad, wanted, wide, error * size, "the bias's gradient")
