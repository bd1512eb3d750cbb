"""One case's random choices, its operands in both libraries, and the check of a result."""

import functools
import math
import random
import zlib
from typing import NamedTuple

import numpy as np

import cleat
from differential import types
from differential.types import FLOATS, stored

# Vector widths, tiles, and the counts at which work is split or shared between threads are all
# powers of two. 768 is a multiple of most that is not one.
SIZES = sorted({2**power + step for power in range(18) for step in (-1, 0, 1)} - {0} | {768})
BUDGETS = (30, 300, 300, 5000, 5000, 5000, 40_000, 40_000, 300_000)  # Of elements in a tensor.


@functools.cache
def has_float64(device):
    return "f64" in device.info().precisions


class Array(NamedTuple):
    """The same elements in cleat and in NumPy."""

    tensor: cleat.Tensor
    values: np.ndarray
    dtype: str
    block: "Array | None" = None  # The vector that both are views of.


class Case(random.Random):
    def __init__(self, device, kind, seed, number):
        super().__init__(f"{kind} {seed} {number}")
        self.device = device
        self.notes = []
        self.numpy = np.random.default_rng([zlib.crc32(kind.encode()), seed, number])
        self.budget = self.choice(BUDGETS)
        self.is_whole = False  # Whether all its floats are whole numbers, whose sums are exact.
        self._blocks = {}

    def chance(self, probability):
        return self.random() < probability

    def note(self, **choices):
        self.notes.append(", ".join(f"{name}={value}" for name, value in choices.items()))

    def dtype(self, names=types.ALL):
        """float32 oftener than the others, as it has the most paths."""
        names = [name for name in names if name != "float64" or has_float64(self.device)]
        return "float32" if "float32" in names and self.chance(0.3) else self.choice(names)

    def size(self, most, least=1):
        if least == 0 and self.chance(0.03):
            return 0
        sizes = [size for size in SIZES if least <= size <= most] or [least]
        if self.chance(0.25):
            return self.randint(sizes[0], sizes[-1])
        return self.choice(sizes[-4:] if self.chance(0.4) else sizes)

    def shape(self, ranks=(0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 5), least=0):
        sizes = []
        for _ in range(self.choice(ranks)):
            sizes.append(self.size(self.budget // max(math.prod(filter(None, sizes)), 1), least))
        self.shuffle(sizes)
        return tuple(sizes)

    def part_of(self, shape):
        """A shape that broadcasts to this one."""
        if self.chance(0.5):
            return shape
        return tuple(self.choice((1, size)) for size in shape[self.randint(0, len(shape)) :])

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def values(self, count, dtype, low, high, wild):
        """In [low, high). `wild` ones have any magnitude too, and the type's extremes."""
        if dtype == "bool":
            return self.numpy.random(count) < self.choice((0.001, 0.5, 0.5, 0.999))
        if dtype in FLOATS:
            values = self.numpy.uniform(low, high, count)
            if self.is_whole:
                values = np.round(values)
            elif wild and self.chance(0.4):
                reach = self.choice((6, 15, FLOATS[dtype][1]))
                values = np.ldexp(values, self.numpy.integers(-reach, reach, count))
            elif wild and self.chance(0.3):
                values = np.round(values * 2) / 2  # Which gives ties.
        else:
            values = self.numpy.integers(max(low, 0) if dtype == "uint8" else low, high, count)
        if wild:
            is_extreme = self.numpy.random(count) < self.choice((0, 0.3, 1 / (count + 1)))
            values[is_extreme] = self.numpy.choice(types.extremes(dtype), is_extreme.sum())
        return stored(values, dtype)

    def upload(self, values, dtype):
        host = np.array(values, "float32" if dtype == "bfloat16" else dtype)
        tensor = cleat.tensor(host, dtype=getattr(cleat, dtype), device=self.device)
        return Array(tensor, values, dtype)

    def array(self, shape, dtype, low=-9, high=9, *, wild=False, writable=False, order=None):
        """A view with random strides, now and then of the block of an earlier, similar one."""
        rank = len(shape)
        is_packed = self.chance(0.45)
        if order is None:
            order = range(rank) if is_packed or self.chance(0.4) else self.sample(range(rank), rank)
        order = list(order)
        outer, cuts = [], []
        for size in (shape[axis] for axis in order):
            is_plain = is_packed or self.chance(0.5)
            if not (is_plain or writable or size == 0) and self.chance(0.25):
                size = 1
            before, step, after = (
                (0, 1, 0)
                if is_plain or math.prod(outer) * size > 4 * self.budget
                else (self.choice((0, 0, 1, 4)), self.choice((1, 1, 2)), self.choice((0, 1, 4)))
            )
            outer.append(before + size * step + after)
            cuts.append(slice(before, before + size * step, step))
        count = math.prod(outer)

        key = dtype, low, high, wild
        block = self._blocks.get(key)
        is_shared = block is not None and len(block.values) >= count and self.chance(0.5)
        if not is_shared:
            length = count + self.choice((0, 5, 64, count))
            block = self.upload(self.values(length, dtype, low, high, wild), dtype)
            self._blocks[key] = block
        room = len(block.values) - count
        offset = self.choice((0, min(room, 1), min(room, 4), room, self.randint(0, room)))
        back = np.argsort(order).tolist()
        tensor, values = (
            each[offset : offset + count].reshape(outer)[(*cuts, ...)] for each in block[:2]
        )
        tensor, values = cleat.permute_dims(tensor, back), values.transpose(back)
        if values.shape != tuple(shape):
            tensor, values = cleat.broadcast_to(tensor, shape), np.broadcast_to(values, shape)
        sharing = " of a shared block" if is_shared else ""
        self.notes.append(f"{dtype}{list(shape)} by {tensor.stride()} at {offset}{sharing}")
        return Array(tensor, values, dtype, block)

    def backward(self, result, low=-2, high=2):
        """Passes a random gradient back, and returns its values."""
        gradient = self.array(result.shape, result.dtype.name, low, high)
        result.backward(gradient.tensor)
        return gradient.values

    def error_of_sums(self, dtype, length):
        """Relative to the sum of magnitudes. Equal terms, as of a broadcast, all round one way."""
        return 0 if self.is_whole else (8 + length / 2) * types.rounding(dtype)

    def check(self, tensor, wanted, dtype, error=None, what="the result", signed=False):
        """It holds `wanted`, rounded to `dtype` after moving by at most `error`."""
        wanted = np.asarray(wanted)
        actual = tensor.dtype.name, tensor.shape
        assert actual == (dtype, wanted.shape), f"{what} is {actual}, not {dtype, wanted.shape}"
        got = tensor.detach().numpy()
        nearest = stored(wanted, dtype)
        is_right = (got == nearest) | (np.isnan(got) & np.isnan(nearest))
        if signed and dtype in FLOATS:
            is_right &= (wanted != 0) | (np.signbit(got) == np.signbit(wanted))
        if error is not None and dtype in FLOATS and not is_right.all():
            # A device may flush results that are subnormal in its arithmetic.
            error = error + 2.0 ** (1 - FLOATS[types.arithmetic(dtype)][1])
            is_near = (stored(wanted - error, dtype) <= got) & (
                got <= stored(wanted + error, dtype)
            )
            is_right |= is_near & (got != nearest)
        if not is_right.all():
            at = tuple(np.argwhere(~is_right)[0].tolist())
            bound = 0 if error is None else np.broadcast_to(error, got.shape)[at]
            raise WrongElementError(
                f"{what} is wrong in {np.count_nonzero(~is_right)} of {got.size} elements: "
                f"{list(at)} is {got[at].item()}, not {wanted[at].item()} within {bound:.3g}",
                at,
            )

    def check_block(self, array):
        """After a write to both views, their whole blocks agree."""
        self.check(array.block.tensor, array.block.values, array.dtype, what="the block")


class WrongElementError(AssertionError):
    def __init__(self, message, at):
        super().__init__(message)
        self.at = at


def leaf(array):
    return array.tensor.detach().requires_grad_()


def summed_to(values, shape):
    """The sums along the axes on which `shape` was broadcast."""
    values = values.sum(tuple(range(values.ndim - len(shape))))
    return values.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)
