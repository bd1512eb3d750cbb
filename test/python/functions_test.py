"""The top-level functions, beside the array API's reference implementation."""

import copy
import inspect
import itertools
import math
import pickle

import array_api_strict as strict
import numpy as np

import cleat
from harness import Test, on_every_device, random

# Each is evaluated with both libraries as `xp`.
CALLS = """
xp.abs(x); -x; +x; xp.negative(i); xp.positive(x); xp.sign(x); xp.square(i); xp.reciprocal(x)
xp.floor(x); xp.ceil(x); xp.round(x); xp.round(halves); xp.ceil(i); abs(i); xp.sqrt(p); xp.exp(x)
xp.expm1(x); xp.log(p); xp.log1p(p); xp.sin(x); xp.cos(x); xp.tanh(x); xp.isnan(odd); xp.isinf(odd)
xp.isfinite(odd); xp.isnan(i); x + v; 2 - x; x * 0.5; 3 / x; p ** v; 2 ** x; i ** 2; x // v; x % v
i // -4; i % -4; 7 % (i * i + 1); xp.add(x, 1); xp.subtract(x, v); xp.multiply(i, 3)
xp.divide(x, v); xp.pow(p, 0.5); xp.floor_divide(i, 2); xp.remainder(x, 2); xp.maximum(odd, 0)
xp.minimum(x, v); xp.clip(x, -1, 1); xp.clip(x, max=v); xp.clip(i, 0); xp.clip(x); x < v; x <= 0
1 > x; i >= 2; i == 3; i != 3; xp.equal(m, m); xp.not_equal(odd, odd); xp.less(x, v)
xp.less_equal(i, 0); xp.greater(x, 0); xp.greater_equal(x, v); ~m; m & (x > 1); m | (i > 1)
m ^ True; xp.logical_and(m, m); xp.logical_or(m, ~m); xp.logical_xor(m, i > 0); xp.logical_not(m)
xp.where(m, x, v); xp.where(m, 0, i); xp.where(m, m, True); xp.sum(x); xp.sum(x, axis=1)
xp.sum(t, axis=(0, -1), keepdims=True); xp.sum(i, dtype=xp.float32); xp.sum(x, axis=()); xp.sum(i)
xp.mean(t, axis=1); xp.var(x, axis=0, correction=1); xp.std(t); xp.max(x, axis=-1); xp.min(i)
xp.sort(x); xp.sort(odd); xp.sort(i, axis=0, descending=True); xp.argsort(i); xp.argsort(x, axis=0)
xp.argsort(i // 4, descending=True); xp.searchsorted(xp.sort(v), x); xp.nonzero(i)[1]
xp.searchsorted(xp.sort(v), v, side="right"); xp.nonzero(m)[0]; xp.cumulative_sum(v)
xp.cumulative_sum(i, axis=1); xp.cumulative_sum(x, axis=0, include_initial=True); i & 5; 6 | i
i ^ (i + 1); ~i; i << 3; i >> 1; xp.bitwise_and(m, m); xp.bitwise_or(i, i * 2); xp.bitwise_xor(i, 9)
xp.bitwise_invert(m); xp.bitwise_left_shift(i, i * i % 5); xp.bitwise_right_shift(i, 2)
xp.astype(i, xp.int8) * 100; xp.astype(i, xp.int16) << 13; xp.sum(xp.astype(i, xp.int8))
xp.max(odd); xp.argmax(x); xp.argmin(t, axis=1, keepdims=True); xp.all(m); xp.any(m, axis=0)
xp.all(i, axis=1, keepdims=True); xp.all(x[:0, :]); xp.any(x[:0, :]); x @ x.T; xp.matmul(t, v)
xp.matmul(i, i.mT); v @ v; xp.vecdot(t, v); xp.vecdot(x, t, axis=-2); xp.reshape(t, (-1, 6))
xp.reshape(x.T, (12,)); xp.permute_dims(t, (2, 0, 1)); xp.matrix_transpose(t); xp.moveaxis(t, 0, -1)
xp.moveaxis(t, (0, 1), (2, 0)); xp.expand_dims(x, axis=-1); xp.squeeze(x[None, :, :1], axis=(0, 2))
xp.broadcast_to(v, (2, 4)); xp.broadcast_arrays(t, v)[1]; xp.concat([x, x], axis=1)
xp.concat((x, t), axis=None); xp.stack([x, p], axis=-1); xp.unstack(t, axis=1)[2]; xp.flip(t)
xp.flip(x, axis=1); xp.tril(t, k=-1); xp.triu(m, k=1); xp.take(t, j, axis=2); xp.take(v, j)
xp.take_along_axis(x, xp.argmax(x, axis=0, keepdims=True), axis=0)
xp.take_along_axis(t, j[None, None, :]); xp.nonzero(m)[1]; xp.astype(x, xp.int32)
xp.astype(i, xp.bool); xp.astype(m, xp.float32); xp.astype(x, xp.float32)
xp.zeros((2, 3), dtype=xp.int32, device=d); xp.ones(2, dtype=xp.bool, device=d)
xp.full((), 7, device=d); xp.full(2, True, device=d); xp.zeros_like(i); xp.ones_like(x)
xp.full_like(i, 2); xp.empty_like(x)[:0, :]; xp.arange(5, device=d); xp.arange(7, -3, -3, device=d)
xp.arange(1, 2, 0.25, dtype=xp.float32, device=d); xp.eye(3, 4, k=1, dtype=xp.float32, device=d)
xp.linspace(0, 1, 4, dtype=xp.float32, device=d)
"""
VALUES = {
    "x": random(3, 4),
    "p": abs(random(3, 4, seed=1)),
    "v": random(4),
    "t": random(2, 3, 4),
    "i": (random(3, 4) * 3).astype(np.int32),
    "j": np.array([3, 0, -1]),
    "m": random(3, 4, seed=2) > 0,
    "odd": np.array([np.nan, -np.inf, np.inf, 1], np.float32),
    "halves": np.array([-1.5, -0.5, 0.5, 1.5, 2.5, 2**23 + 1], np.float32),
}
TYPES = ["bool", "uint8", "int32", "int64", "float32", "float64"]


class FunctionsTest(Test):
    @on_every_device
    def test_results_match_the_reference(self, device):
        ours = {name: cleat.asarray(value, device=device) for name, value in VALUES.items()}
        theirs = {name: strict.asarray(value) for name, value in VALUES.items()}
        for call in CALLS.strip().replace("\n", "; ").split("; "):
            expected = np.from_dlpack(eval(call, {"xp": strict, "d": None}, theirs))
            self.same(eval(call, {"xp": cleat, "d": device}, ours), expected, 3e-6, call)

    def test_functions_take_the_standards_arguments(self):
        shared = [name for name in cleat.__all__ if inspect.isfunction(getattr(strict, name, None))]
        self.assertGreater(len(shared), 80)
        for name in shared:
            if not inspect.isfunction(getattr(cleat, name)):
                continue
            own = inspect.signature(getattr(cleat, name)).parameters
            for wanted in inspect.signature(getattr(strict, name)).parameters.values():
                if wanted.kind is not wanted.POSITIONAL_ONLY:
                    self.assertIn(wanted.name, own, name)

    def test_types_promote_as_the_standard_says(self):
        compared = 0
        for a, b in itertools.product(TYPES, TYPES + [True, 1, 1.5]):
            x, y = (cleat.ones(1, dtype=getattr(cleat, n)) if n in TYPES else n for n in (a, b))
            p, q = (strict.ones(1, dtype=getattr(strict, n)) if n in TYPES else n for n in (a, b))
            if b in TYPES:
                self.assertEqual(cleat.can_cast(x, y.dtype), strict.can_cast(p, q.dtype), (a, b))
            try:
                expected = strict.where(strict.asarray(True), p, q)
            except TypeError:
                continue  # The standard leaves mixed kinds open.
            result = cleat.where(cleat.asarray(True), x, y)
            self.assertEqual(result.dtype.name, np.from_dlpack(expected).dtype.name, (a, b))
            self.assertIs(cleat.result_type(x, y), result.dtype)
            compared += 1
        self.assertGreater(compared, 20)

    def test_mixed_kinds_promote_as_in_pytorch(self):
        whole, half = cleat.arange(3), cleat.ones(3, dtype=cleat.float16)
        self.assertIs((whole * 0.5).dtype, cleat.float32)
        self.assertIs((whole / whole).dtype, cleat.float32)
        self.assertIs((whole + half).dtype, cleat.float16)
        self.assertIs((half + half.bfloat16()).dtype, cleat.float32)
        self.assertIs((half @ half.double()).dtype, cleat.float64)
        self.assertIs((np.float64(2) * half + np.int32(1)).dtype, cleat.float16)

    def test_types_describe_themselves(self):
        for name in "float16", "float32", "float64":
            ours, theirs = cleat.finfo(getattr(cleat, name)), np.finfo(name)
            self.assertEqual(ours[:5], tuple(getattr(theirs, field) for field in ours._fields[:5]))
        self.assertEqual(cleat.finfo(cleat.bfloat16).eps, 2**-7)
        self.assertEqual(cleat.iinfo(cleat.int32)[:3], (32, 2**31 - 1, -(2**31)))
        self.assertEqual(cleat.iinfo(cleat.uint8)[:3], (8, 255, 0))
        self.assertTrue(cleat.isdtype(cleat.uint8, ("real floating", "integral")))
        self.assertFalse(cleat.isdtype(cleat.bool, "numeric"))
        self.assertEqual(repr(cleat.float32), "cleat.float32")

    @on_every_device
    def test_one_seed_gives_the_same_numbers_everywhere(self, device):
        def draws(where):
            cleat.manual_seed(7)
            return cleat.rand(50, device=where), cleat.randint(-2, 3, (200,), device=where)

        for ours, expected in zip(draws(device), draws("cpu"), strict=True):
            self.same(ours, expected.numpy())
        self.assertEqual(set(draws(device)[1].tolist()), {-2, -1, 0, 1, 2})
        order = cleat.randperm(50, device=device).tolist()
        self.assertEqual(sorted(order), list(range(50)))
        self.assertNotEqual(order, sorted(order))
        self.assertAlmostEqual(cleat.randn(100, 100, device=device).std().item(), 1, delta=0.05)

    @on_every_device
    def test_updates_in_place_reach_every_view(self, device):
        def updated(x):
            view = x[1]
            x += 1
            x[1:] -= x[:-1]
            x[:, 0] *= x[:, 1]
            view /= 2
            view **= 2
            return x

        self.same(updated(cleat.tensor(random(3, 4), device=device)), updated(random(3, 4)), 1e-6)
        whole = cleat.arange(3, device=device)
        with self.assertRaisesRegex(TypeError, "floats in a tensor of integers"):
            whole /= 2
        with self.assertRaisesRegex(ValueError, "shape"):
            whole += whole[:, None]
        self.assertIs(cleat.add(whole, 1, out=whole).dtype, cleat.int64)
        self.same(whole, [1, 2, 3])

    @on_every_device
    def test_tensors_convert_to_pythons_values(self, device):
        x = cleat.asarray([[1.5, -2]], device=device)
        self.assertEqual(
            (x.tolist(), len(x), x.size, x.size(1), x.size()), ([[1.5, -2]], 1, 2, 2, (1, 2))
        )
        self.assertEqual((float(x[0, 0]), int(x[0, 1]), f"{x.sum():.2f}"), (1.5, -2, "-0.50"))
        self.assertIs((x[0, 0] > 0).item(), True)
        self.assertEqual(cleat.asarray(2**62 + 1, device=device).item(), 2**62 + 1)
        self.assertEqual("abc"[cleat.asarray(1, device=device)], "b")
        self.assertTrue(math.isnan(cleat.asarray(math.nan, device=device)))
        self.assertTrue(-2 in x and x != None)  # noqa: E711
        self.assertRaisesRegex(ValueError, r"one element.*\[1, 2\]", bool, x)
        for duplicate in copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t)):
            other = duplicate(cleat.nn.Parameter(x.bfloat16()))
            self.assertEqual(repr(other), repr(cleat.nn.Parameter(x.bfloat16())))

    @on_every_device
    def test_repr_is_short_and_says_what_it_is(self, device):
        x = cleat.asarray([[1, 2.5], [3, 4]], device=device, requires_grad=True)
        self.assertEqual(
            repr(x),
            "Tensor([[1. , 2.5],\n"
            f"        [3. , 4. ]], dtype=float32, device='{device}', requires_grad=True)",
        )
        self.assertEqual(
            repr(cleat.arange(10**6, device=device)),
            "Tensor([     0,      1,      2, ..., 999997, 999998, 999999], shape=(1000000,), "
            f"dtype=int64, device='{device}')",
        )
        self.assertIn("shape=(0, 2)", repr(x[:0]))
        self.assertLess(len(repr(x[0, 0].expand(10**5, 10**5))), 500)
