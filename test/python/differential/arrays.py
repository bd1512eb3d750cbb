"""Making tensors, and moving their elements."""

import math

import numpy as np

import cleat
from cleat.nn import functional as F
from differential import types
from differential.case import leaf
from differential.types import FLOATS, INTEGERS, stored


def making(case):
    name = case.choice(("arange", "arange", "linspace", "full", "eye", "uniform_"))
    dtype = case.dtype(types.ALL if name in ("full", "eye") else FLOATS)
    where = {"dtype": getattr(cleat, dtype), "device": case.device}
    count = case.size(case.budget, 0)
    step = case.choice((1, 0.1, 0.001, -0.37, 3, 1e-7, -250.5))
    start = case.choice((0, 0.3, -step * (count // 2), -step * count / 3, 1e4))
    stop = start + step * (count - 0.5)
    case.note(function=name, dtype=dtype, start=start, stop=stop, step=step, count=count)
    if name == "arange":
        wanted = start + np.arange(count) * step
        error = types.rounding(dtype) * np.abs(wanted) + 2.0**-51 * max(abs(start), abs(stop))
        case.check(cleat.arange(start, stop, step, **where), wanted, dtype, error)
    elif name == "linspace":
        case.check(
            cleat.linspace(start, stop, count, **where), np.linspace(start, stop, count), dtype
        )
    elif name == "full":
        value = case.choice(types.extremes(dtype).tolist() + [start] * 9 * (dtype in FLOATS))
        shape = case.shape()
        case.check(cleat.full(shape, value, **where), np.full(shape, value), dtype, signed=True)
    elif name == "eye":
        rows, columns, k = *case.shape([2]), case.randint(-3, 3)
        case.check(cleat.eye(rows, columns, k=k, **where), np.eye(rows, columns, k), dtype)
    else:
        low = case.choice((0, -1, 0.7, -300.1, 1e-3))
        high = low + case.choice((1, 0.3, 1e-2)) * max(abs(low), 1)
        case.note(low=low, high=high)
        x = case.array(case.shape(), dtype, writable=True)
        x.values[...] = x.tensor.uniform_(low, high).numpy()
        assert ((low <= x.values) & (x.values < high)).all(), "a value is outside the range"
        case.check_block(x)


def manipulation(case):
    name = case.choice(("reshape", "moveaxis", "concat", "stack", "flip", "pad", "tril", "triu"))
    shape, dtype = (
        case.shape((2, 2, 3, 4) if name.startswith("tri") else (1, 2, 3, 4)),
        case.dtype(),
    )
    rank, axis = len(shape), case.axis(len(shape))
    case.note(function=name, axis=axis)
    x = case.array(shape, dtype, wild=True)
    if name == "reshape":
        cut = case.randint(0, rank)
        new = case.choice(((math.prod(shape[:cut]), *shape[cut:]), shape[::-1], (x.values.size,)))
        result, wanted = cleat.reshape(x.tensor, new), x.values.reshape(new)
    elif name == "moveaxis":
        to = case.axis(rank)
        result, wanted = cleat.moveaxis(x.tensor, axis, to).clone(), np.moveaxis(x.values, axis, to)
    elif name in ("concat", "stack"):
        parts = [x]
        for _ in range(case.randint(0, 2)):
            sizes = list(shape)
            sizes[axis] = case.size(shape[axis] + 1, 0) if name == "concat" else shape[axis]
            parts.append(case.array(sizes, dtype, wild=True))
        result = getattr(cleat, name)([part.tensor for part in parts], axis=axis)
        join = np.concatenate if name == "concat" else np.stack
        wanted = join([part.values for part in parts], axis)
    elif name == "flip":
        result, wanted = cleat.flip(x.tensor, axis=axis), np.flip(x.values, axis)
    elif name == "pad":
        widths = [(case.randint(0, 2), case.randint(0, 1)) for _ in shape]
        result = F.pad(x.tensor, [width for pair in widths[::-1] for width in pair], value=1)
        wanted = np.pad(x.values, widths, constant_values=1)
    else:
        k = case.randint(-3, 3)
        result, wanted = getattr(cleat, name)(x.tensor, k=k), getattr(np, name)(x.values, k)
    case.check(result, wanted, dtype, signed=True)


def key_for(case, shape, repeats):
    """An index of NumPy's. Without `repeats`, it names no element twice."""
    key = []
    count = case.size(min((*shape, 65)))
    for size in shape[: case.randint(1, len(shape))]:
        form = case.choice(("slice", "slice", "int", "list", "mask"))
        has_list = any(isinstance(part, np.ndarray) for part in key)
        if form == "slice" or (has_list and (form == "mask" or key_has_mask(key))):
            ends = (case.choice((None, case.randint(-size - 1, size + 1))) for _ in range(2))
            key.append(slice(*ends, case.choice((None, None, 2, 3, -1, -2))))
        elif form == "int":
            key.append(case.randrange(-size, size))
        elif form == "list":
            positions = case.numpy.choice(size, count, replace=repeats)
            key.append(positions - size * case.numpy.integers(0, 2, count))
        else:
            key.append(case.numpy.random(size) < 0.5)
    if case.chance(0.2):
        key.insert(case.randint(0, len(key)), None)
    case.note(key=[f"{p.dtype}{list(p.shape)}" if isinstance(p, np.ndarray) else p for p in key])
    return tuple(key)


def key_has_mask(key):
    return any(isinstance(part, np.ndarray) and part.dtype == bool for part in key)


def indexing(case):
    shape, dtype = case.shape((1, 2, 2, 3, 4), least=1), case.dtype()
    writes = case.chance(0.5)
    x = case.array(shape, dtype, wild=True, writable=writes)
    key = key_for(case, shape, repeats=not writes)
    ours = tuple(
        cleat.tensor(part, device=case.device) if isinstance(part, np.ndarray) else part
        for part in key
    )
    if not writes:
        case.check(x.tensor[ours], x.values[key], dtype, signed=True)
        return
    source = case.array(case.part_of(np.shape(x.values[key])), dtype, wild=True)
    x.tensor[ours] = source.tensor
    x.values[key] = source.values.copy()
    case.check_block(x)


def gathering(case):
    """Whole numbers go back, so that their sums are exact in any order."""
    name = case.choice(("take", "take_along_axis", "scatter_add", "embedding"))
    shape = case.shape([2] if name == "embedding" else (1, 2, 2, 3), least=1)
    dtype = case.dtype((*FLOATS, *INTEGERS))
    axis = 0 if name == "embedding" else case.randrange(len(shape))
    case.note(function=name, axis=axis)
    count = case.size(max(case.budget * shape[axis] // math.prod(shape), 1), 0)
    taken = (*shape[:axis], count, *shape[axis + 1 :])
    by_slices = name in ("take", "embedding")
    least = -shape[axis] if name.startswith("take") else 0
    index_type = case.choice(("int64", "int32"))
    indices = case.array((count,) if by_slices else taken, index_type, least, shape[axis])
    places = list(np.indices(taken, sparse=True))
    places[axis] = indices.values.reshape(places[axis].shape if by_slices else taken)
    terms = case.upload(stored(case.numpy.integers(-2, 3, taken), dtype), dtype)
    sums = np.zeros(shape, terms.values.dtype)
    np.add.at(sums, tuple(places), terms.values)

    if name == "scatter_add":
        x = case.array(shape, dtype, 3, 3 if dtype in FLOATS else 9)
        case.check(x.tensor.scatter_add(axis, indices.tensor, terms.tensor), x.values + sums, dtype)
        return
    x = case.array(shape, dtype, wild=True)
    source = leaf(x) if dtype in FLOATS else x.tensor
    if name == "embedding":
        result = F.embedding(indices.tensor, source)
    else:
        result = getattr(cleat, name)(source, indices.tensor, axis=axis)
    case.check(result, x.values[tuple(places)], dtype, signed=True)
    if dtype in FLOATS:
        result.backward(terms.tensor)
        case.check(source.grad, sums, dtype, what="the gradient")
