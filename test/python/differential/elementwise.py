"""Elementwise functions, into new tensors, into `out`, and in place."""

import math
import operator

import numpy as np

import cleat
from cleat.nn import functional as F
from differential import types
from differential.case import Array, WrongElementError, leaf, summed_to
from differential.types import FLOATS, INTEGERS, stored

erf = np.vectorize(math.erf, otypes=[float])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def whole(function):
    return lambda x: function(x) if x.dtype.kind == "f" else x


def power(a, b):
    if a.dtype.kind == "f":
        return np.float_power(a, b)  # `power` takes a root for 0.5, which differs at -inf and -0.
    return np.where(b >= 0, a ** np.maximum(b, 0), np.where(np.abs(a) == 1, a ** (b % 2), 0))


# Each has its reference, the type that it gives, and the roundings that it may be out by.
SAME, FLOAT, TRUTH = (lambda dtype: dtype), types.floating, (lambda _: "bool")
UNARY = {
    "negative": (np.negative, SAME, 0),
    "abs": (np.abs, SAME, 0),
    "sign": (np.sign, SAME, 0),
    "floor": (whole(np.floor), SAME, 0),
    "ceil": (whole(np.ceil), SAME, 0),
    "round": (whole(np.rint), SAME, 0),
    "square": (np.square, SAME, 0),
    "relu": (lambda x: np.where(x < 0, 0, x), SAME, 0),
    "reciprocal": (np.reciprocal, FLOAT, 6),
    "sqrt": (np.sqrt, FLOAT, 6),
    "exp": (np.exp, FLOAT, 6),
    "expm1": (np.expm1, FLOAT, 10),
    "log": (np.log, FLOAT, 8),
    "log1p": (np.log1p, FLOAT, 10),
    "sin": (np.sin, FLOAT, 10),
    "cos": (np.cos, FLOAT, 10),
    "tanh": (np.tanh, FLOAT, 12),
    "erf": (erf, FLOAT, 32),
    "sigmoid": (sigmoid, FLOAT, 14),
    "logical_not": (np.logical_not, TRUTH, 0),
    "isnan": (np.isnan, TRUTH, 0),
    "isinf": (np.isinf, TRUTH, 0),
    "isfinite": (np.isfinite, TRUTH, 0),
}
ACTIVATIONS = {
    "leaky_relu": (lambda x: np.where(x > 0, x, 0.01 * x), FLOAT, 4),
    "elu": (lambda x: np.where(x > 0, x, np.expm1(x)), FLOAT, 10),
    "softsign": (lambda x: x / (1 + np.abs(x)), FLOAT, 8),
    "softplus": (lambda x: np.logaddexp(x, 0), FLOAT, 20),
    "silu": (lambda x: x * sigmoid(x), FLOAT, 16),
    "gelu": (lambda x: x * (0.5 + 0.5 * erf(x / math.sqrt(2))), FLOAT, 32),
}
BINARY = {
    "add": (np.add, SAME, 0),
    "subtract": (np.subtract, SAME, 0),
    "multiply": (np.multiply, SAME, 0),
    "divide": (np.divide, FLOAT, 6),
    "floor_divide": (np.floor_divide, SAME, 0),
    "remainder": (np.remainder, SAME, 0),
    "pow": (power, SAME, 32),
    "maximum": (np.maximum, SAME, 0),
    "minimum": (np.minimum, SAME, 0),
} | {
    name: (getattr(np, name), TRUTH, 0)
    for name in (
        *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
        *("logical_and", "logical_or", "logical_xor"),
    )
}
UPDATES = {
    "add": operator.iadd,
    "subtract": operator.isub,
    "multiply": operator.imul,
    "remainder": operator.imod,
}
# These round a number to the tensor's type, as comparisons do. The others take it as it is.
COMPARING = ("floor_divide", "remainder", "maximum", "minimum")


def number(case, dtype):
    """A plain number, in the form of an Array."""
    if dtype in FLOATS and case.chance(0.7):
        value = case.choice((0.1, -0.3, 0.5, 2.0, 3.5, -0.0, 1e-3, math.inf, math.nan))
    else:
        value = case.choice((0, 1, 2, 3, 7) if dtype == "uint8" else (0, 1, 2, 3, 7, -1, -4))
    case.note(number=value)
    return Array(value, np.asarray(value), dtype)


def loaded(operand, dtype, compares=False):
    """The values in the arithmetic that `dtype` is computed in."""
    is_rounded = compares and operand.block is None
    return stored(operand.values, dtype if is_rounded else types.arithmetic(dtype))


def reference(name, function, gives, operands):
    """The result in the arithmetic type, and the type that it is stored as."""
    common = types.common(operands[0].dtype, operands[-1].dtype)
    dtype = gives(common)
    computed = common if gives is TRUTH else dtype
    values = [loaded(each, computed, gives is TRUTH or name in COMPARING) for each in operands]
    if name == "floor_divide":  # Whose steps lie where they do only in that very arithmetic.
        values = [each.astype(types.arithmetic(computed)) for each in values]
    return np.asarray(function(*values)), dtype, values


def compare(case, name, row, operands, function):
    wanted, dtype, values = reference(name, *row[:2], operands)
    tensors = [each.tensor for each in operands]
    error = None
    if dtype in FLOATS and row[2]:
        error = row[2] * types.rounding(dtype) * np.abs(values[0] if name == "gelu" else wanted)
        if name == "silu":  # Its sigmoid may be flushed.
            error = error + np.abs(values[0]) * 2.0 ** (1 - FLOATS[types.arithmetic(dtype)][1])
    elif dtype in FLOATS:
        wanted = stored(wanted, types.arithmetic(dtype))
        if name == "floor_divide":  # NumPy takes a tie in a huge quotient down, and cleat to even.
            error = 1.0 * (np.abs(wanted) > 0.125 / types.rounding(dtype))
            error = error * np.abs(wanted) * 4 * types.rounding(dtype)
    # NumPy leaves open which of two zeros is the larger.
    signed = name not in ("maximum", "minimum", "relu", "sign")

    out = None
    if name not in (*ACTIVATIONS, "square", "reciprocal") and case.chance(0.3):
        wild = case.chance(0.3)  # Which may put it in an operand's block.
        out = case.array(wanted.shape, dtype, wild=wild, writable=True)
    try:
        result = function(*tensors) if out is None else function(*tensors, out=out.tensor)
    except cleat.InvalidArgument as refusal:
        if out is None or "overlap" not in str(refusal):
            raise
        assert any(each.block is out.block for each in operands), refusal
        case.check_block(out)
        return
    try:
        case.check(result, wanted, dtype, error, signed=signed)
    except WrongElementError as wrong:
        case.note(operands=[np.broadcast_to(v, wanted.shape)[wrong.at].item() for v in values])
        raise
    if out is not None:
        out.values[...] = result.numpy()
        case.check_block(out)


def unary(case):
    name, row = case.choice(list((UNARY | ACTIVATIONS).items()))
    case.note(function=name)
    dtype = case.dtype((*FLOATS, *INTEGERS) if row[1] is SAME else types.ALL)
    x = case.array(case.shape(), dtype, wild=True)
    compare(case, name, row, [x], getattr(F if name in ACTIVATIONS else cleat, name))


def binary(case):
    name, row = case.choice(list(BINARY.items()))
    case.note(function=name)
    shape = case.shape()
    first = case.dtype(types.ALL if row[1] is TRUTH else (*FLOATS, *INTEGERS))
    operands = [case.array(case.part_of(shape) if case.chance(0.3) else shape, first, wild=True)]
    if first != "bool" and case.chance(0.25):
        operands.append(number(case, first))
    else:
        second = case.dtype() if case.chance(0.3) else first
        operands.append(case.array(case.part_of(shape), second, wild=True))
    case.shuffle(operands)
    compare(case, name, row, operands, getattr(cleat, name))


def update(case):
    """In place, from a view that may overlap the target in any way."""
    name = case.choice([*UPDATES, "copy_"])
    case.note(function=name)
    shape, dtype = case.shape(), case.dtype((*FLOATS, *INTEGERS))
    x = case.array(shape, dtype, wild=True, writable=True)
    other = x if case.chance(0.1) else case.array(case.part_of(shape), dtype, wild=True)
    if name == "copy_":
        x.tensor.copy_(other.tensor)
        x.values[...] = other.values.copy()
    else:
        UPDATES[name](x.tensor, other.tensor)
        wanted = reference(name, *BINARY[name][:2], [x, other])[0]
        x.values[...] = stored(stored(wanted, types.arithmetic(dtype)), dtype)
    case.check_block(x)


def formula(case):
    """Exact functions of each other's results, recorded so that they are fused into long ones."""
    shape, dtype = case.shape(), case.dtype((*FLOATS, *INTEGERS))
    rows = {name: row for name, row in (UNARY | BINARY).items() if row[1] is SAME and not row[2]}
    del rows["square"], rows["floor_divide"]  # One has no `out`, and one differs at huge ties.
    sources = [case.array(case.part_of(shape), dtype, wild=True) for _ in range(3)]
    target = case.array(shape, dtype, -5, 5, writable=True)
    known = [target._replace(values=target.values.copy()), *sources]

    def step(name):
        operands = case.choices(known[-3:] if case.chance(0.7) else known, k=1 + (name in BINARY))
        wanted = stored(reference(name, *rows[name][:2], operands)[0], types.arithmetic(dtype))
        is_in_place = wanted.shape == shape and case.chance(0.2)
        case.notes.append(name + " in place" * is_in_place)
        out = target.tensor if is_in_place else None
        result = getattr(cleat, name)(*(each.tensor for each in operands), out=out)
        found = Array(result, stored(wanted, dtype), dtype, target.block)
        if is_in_place:
            known[0], target.values[...] = found, found.values
        else:
            known.append(found)

    with cleat.Sequence(case.device) as sequence:
        for name in case.choices(list(rows), k=case.randint(2, 14)):
            step(name)
        known[4:] = [each for each in known[4:] if each is known[-1] or case.chance(0.2)]
    sequence.run()
    for each in known:
        case.check(each.tensor, each.values, dtype)
    case.check_block(target)


def choice(case):
    """Functions that choose an operand, and pass the gradient to it."""
    name = case.choice(("where", "clip", "maximum", "minimum"))
    case.note(function=name)
    shape, dtype = case.shape(), case.dtype((*FLOATS, *INTEGERS))
    x = case.array(shape, dtype, wild=True)
    a, b = (
        number(case, dtype) if case.chance(0.5) else case.array(case.part_of(shape), dtype, -3, 3)
        for _ in range(2)
    )
    low, high = (loaded(each, dtype, compares=True) for each in (a, b))
    source = leaf(x) if dtype in FLOATS else x.tensor
    if name == "where":
        mask = case.array(case.part_of(shape), "bool")
        result = cleat.where(mask.tensor, source, a.tensor)
        wanted, share = np.where(mask.values, x.values, low), mask.values
    elif name == "clip":
        result = cleat.clip(source, a.tensor, b.tensor)
        wanted, share = np.clip(x.values, low, high), (low <= x.values) & (x.values <= high)
    else:
        result = getattr(cleat, name)(source, a.tensor)
        wanted = getattr(np, name)(x.values, low)
        loses = x.values < low if name == "maximum" else x.values > low
        share = np.where(loses, 0, np.where(x.values == low, 0.5, 1))
    case.check(result, wanted, dtype)
    if dtype in FLOATS:
        dy = case.backward(result)
        case.check(source.grad, summed_to(dy * share, shape), dtype, what="the gradient")


def conversion(case):
    x, dtype = case.array(case.shape(), case.dtype(), wild=True), case.dtype()
    case.note(to=dtype)
    values = x.values
    if x.dtype in INTEGERS and dtype in FLOATS:
        values = stored(values, types.arithmetic(dtype))
    case.check(cleat.astype(x.tensor, getattr(cleat, dtype)), values, dtype, signed=True)
