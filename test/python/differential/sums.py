"""Reductions and products, with their gradients."""

import math

import numpy as np

import cleat
from cleat.nn import functional as F
from differential import types
from differential.case import leaf, summed_to
from differential.types import FLOATS, INTEGERS, stored


def axes_of(case, shape):
    """The argument, and the axes that it means."""
    rank = len(shape)
    if rank == 0 or case.chance(0.2):
        return None, tuple(range(rank))
    axes = tuple(sorted(case.sample(range(rank), case.choice((1, 1, case.randint(1, rank))))))
    return (axes[0] - rank if len(axes) == 1 else axes), axes


def reduction(case):
    name = case.choice(("sum", "sum", "mean", "max", "min", "argmax", "argmin", "all", "any"))
    adds = name in ("sum", "mean")
    shape, dtype = case.shape(least=0 if adds or name in ("all", "any") else 1), case.dtype()
    axis, axes = axes_of(case, shape)
    if name.startswith("arg") and isinstance(axis, tuple):
        axis = axis[0]
    keepdims = case.chance(0.3)
    case.note(function=name, axis=axis, keepdims=keepdims)
    # Whether a sum of huge floats overflows depends on its order.
    x = case.array(shape, dtype, wild=not adds or dtype not in FLOATS)
    has_gradient = dtype in FLOATS and name in ("sum", "mean", "max", "min")
    source = leaf(x) if has_gradient else x.tensor
    result = getattr(cleat, name)(source, axis=axis, keepdims=keepdims)

    length = math.prod(shape[each] for each in axes)
    divisor = length if name == "mean" else 1
    if name == "mean" or (adds and dtype in FLOATS):
        values = x.values.astype(np.longdouble)
        wanted, size = (v.sum(axis, keepdims=keepdims) / divisor for v in (values, np.abs(values)))
        error = 32 * types.rounding(dtype) * size.astype(float)
        case.check(result, wanted.astype(float), types.floating(dtype), error)
    else:
        gives = {"max": dtype, "min": dtype, "all": "bool", "any": "bool"}.get(name, "int64")
        case.check(result, getattr(np, name)(x.values, axis=axis, keepdims=keepdims), gives)
    if not has_gradient or np.isnan(x.values).any():
        return
    dy = case.backward(result)
    dy = np.broadcast_to(dy if keepdims else np.expand_dims(dy, axes), shape)
    if not adds:
        wins = x.values == getattr(np, name)(x.values, axis=axes, keepdims=True)
        dy, divisor = dy * wins, wins.sum(axes, keepdims=True)
    wanted = dy / divisor
    case.check(source.grad, wanted, dtype, 6 * types.rounding(dtype) * abs(wanted), "the gradient")


def values_with_spread(case, shape, dtype):
    """Ordinary, too large to square in a half, close together far from 0, or all equal."""
    far = case.choice((101.3, 12345.678, 1e6 if dtype != "float16" else 6e4))
    low, high = case.choice(((-9, 9), (-9, 9), (-900, 900), (far, far + 3), (far, far)))
    case.note(low=low, high=high)
    return case.array(shape, dtype, low, high)


def deviations(values, axes):
    """From the mean, with no digit lost to it."""
    if values.size == 0:
        return values.astype(float)
    values = values.astype(np.longdouble)
    values = values - values.min(axes, keepdims=True)
    return (values - values.mean(axes, keepdims=True)).astype(float)


def spread(case):
    name = case.choice(("var", "std", "std", "norm 1", "norm 2"))
    shape, dtype = case.shape(least=1), case.dtype(FLOATS)
    axis, axes = axes_of(case, shape)
    length = math.prod(shape[each] for each in axes)
    correction = case.randint(0, 1) if length > 1 else 0
    case.note(function=name, axis=axis, correction=correction)
    x = values_with_spread(case, shape, dtype)
    source = leaf(x)
    if name.startswith("norm"):
        result, terms, divisor = source.norm(int(name[-1]), axis), x.values, 1
    else:
        result = getattr(cleat, name)(source, axis=axis, correction=correction)
        terms, divisor = deviations(x.values, axes), length - correction
    sizes = np.abs(terms) if name == "norm 1" else terms**2
    wanted = (sizes.astype(np.longdouble).sum(axes, keepdims=True) / divisor).astype(float)
    slopes = np.sign(terms) if name == "norm 1" else 2 * terms / divisor
    if name in ("std", "norm 2"):
        wanted = np.sqrt(wanted)
        slopes = np.where(wanted == 0, 0, slopes / (2 * wanted))
    error = 64 * types.rounding(dtype)
    case.check(result, wanted.squeeze(axes), dtype, error * wanted.squeeze(axes))
    gradient = np.expand_dims(case.backward(result), axes) * slopes
    scale = np.abs(gradient).max(axes, keepdims=True)
    case.check(source.grad, gradient, dtype, 2 * error * scale, "the gradient")


def product(case):
    form = case.choice(("matmul", "matmul", "matmul", "vectors", "linear"))
    dtype = case.dtype((*FLOATS, *INTEGERS) if form != "linear" else FLOATS)
    side = math.isqrt(case.budget)
    m, n = case.size(side, 0), case.size(side, 0)
    k = case.size(min(case.budget // max(m, n, 1), 8193), 0)
    batch = case.choice(((), (), (1,), (3,), (2, 2)))
    left, right = (*case.part_of(batch), m, k), (*case.part_of(batch), k, n)
    if form == "vectors":
        left, right = case.choice((((k,), right), (left, (k,)), ((k,), (k,))))
    case.is_whole = case.chance(0.5)
    case.note(function=form, whole=case.is_whole)
    a = case.array(left, dtype, -3, 3, wild=dtype in INTEGERS)
    b = case.array((n, k) if form == "linear" else right, dtype, -3, 3, wild=dtype in INTEGERS)
    if dtype in INTEGERS:
        case.check(a.tensor @ b.tensor, a.values @ b.values, dtype)
        return

    def bound(sizes, length):
        return case.error_of_sums(dtype, length) * sizes

    p, q = leaf(a), leaf(b)
    u, v = a.values, b.values.T if form == "linear" else b.values
    result = F.linear(p, q) if form == "linear" else p @ q
    case.check(result, u @ v, dtype, bound(np.abs(u) @ np.abs(v), k))
    if form == "vectors":
        return
    dy = case.backward(result)
    for what, got, (first, second), shape in (
        ("the left gradient", p.grad, (dy, v.swapaxes(-1, -2)), u.shape),
        (
            "the right gradient",
            q.grad.T if form == "linear" else q.grad,
            (u.swapaxes(-1, -2), dy),
            v.shape,
        ),
    ):
        terms = first @ second
        error = bound(summed_to(np.abs(first) @ np.abs(second), shape), 4 * first.shape[-1])
        if terms.shape != shape:  # Each member of the batch may be stored before their sum.
            error = error + summed_to(2 * np.abs(stored(terms, dtype) - terms), shape)
        case.check(got, summed_to(terms, shape), dtype, error, what)
