"""Indexing, beside NumPy's."""

import numpy as np

import cleat
from harness import Test, on_every_device, random

KEYS = """
0; -1, 2; 1, 2, 3; (); ...; None; 1:; ::2, 1:3; :, ::3; 5:1; -9:9; ..., 1; 0, ..., None, 2
None, 1, None; ::-1; 1, 3:0:-2, ::-1; :, -9::-1; np.int64(1), np.int32(2):
[2, 0]; []; :, rows; rows, rows; rows[:, None], :, [0, 4]; :, rows[:, None], [1, 3]; 1, :, rows
rows, ..., rows; :, 1, rows; None, rows, None; rows, ::-1; ::-1, rows, 1; :, rows, ..., rows
rows, :, rows; ::-2, rows, ::-1; rows, ::-1, 1; ::-1, None, rows, rows; :, 1:3, ::2
mask; plane; :, mask[0]; plane, 1; ..., mask[0, 0]; plane[:, 0], None; mask & False
"""
ROWS = np.array([1, -1, 0])
MASK = random(3, 4, 5, seed=1) > 0


def keys(convert):
    scope = {"np": np, "rows": convert(ROWS), "mask": convert(MASK), "plane": convert(MASK[..., 0])}
    for text in KEYS.strip().replace("\n", "; ").split("; "):
        yield text, eval(f"np.s_[{text}]", scope)


def both_keys(device):
    ours = keys(lambda index: cleat.asarray(index, device=device))
    for (text, key), (_, own) in zip(keys(np.asarray), ours, strict=True):
        yield text, key, own
        if device.type == "cpu":
            yield text, key, key


class IndexingTest(Test):
    @on_every_device
    def test_reads_match_numpys(self, device):
        array = random(3, 4, 5)
        x = cleat.asarray(array, device=device)
        for text, key, own in both_keys(device):
            self.same(x[own], array[key], message=text)

    @on_every_device
    def test_writes_match_numpys(self, device):
        for text, key, own in both_keys(device):
            array = random(3, 4, 5)
            for value in 7, random(*array[key].shape, seed=2):
                x = cleat.tensor(array.transpose(2, 1, 0).copy(), device=device).permute(2, 1, 0)
                y = cleat.tensor(array, device=device)
                array[key] = x[own] = y[own] = value
                self.same(x, array, message=text)
                self.same(y, array, message=text)

    def test_a_write_needs_no_memory_like_the_tensors(self):
        device = cleat.Device('cpu {} memory_limit: "5 MiB"')
        x = cleat.zeros(4 << 20, dtype=cleat.uint8, device=device)
        expected, rows = np.zeros(4 << 20, np.uint8), [0, 1, -1]
        for value, (shape, key) in enumerate(
            [
                ((-1,), np.s_[rows]),
                ((2, -1), np.s_[1, rows]),
                ((-1, 4, 4), np.s_[rows, :, rows]),
                ((-1, 8), np.s_[rows, ::-2]),
                ((-1,), np.s_[:9:-2]),
            ],
            1,
        ):
            x.view(shape)[key] = expected.reshape(shape)[key] = value
            self.assertTrue(np.array_equal(x.numpy(), expected), key)

    def test_gradients_follow_reads_and_writes(self):
        weights = random(3, 4, 5, seed=3)
        for text, key, own in both_keys(cleat.Device("cpu")):
            x = cleat.tensor(random(3, 4, 5), device="cpu", requires_grad=True)
            x[own].backward(cleat.from_numpy(np.array(weights[key])))
            expected = np.zeros_like(weights)
            expected[key] = weights[key]
            self.same(x.grad, expected, message=text)

            x.grad, y = None, x.clone()
            value = cleat.ones(weights[key].shape, device="cpu", requires_grad=True)
            y[own] = value
            y.backward(cleat.from_numpy(weights))
            self.same(x.grad, weights - expected, message=text)
            if value.numel():
                self.same(value.grad, weights[key], message=text)

    def test_a_write_with_a_gradient_needs_one_copy(self):
        device = cleat.Device('cpu {} memory_limit: "9 MiB"')
        x, rows = cleat.zeros(1 << 20, device=device), cleat.asarray([0, -1], device=device)
        value = cleat.ones((), device=device, requires_grad=True)
        x[rows] = value
        rows.fill_(5)
        (3 * x[-1] + x[0] + x[5]).backward()
        self.same(value.grad, 4)

    @on_every_device
    def test_slices_are_views(self, device):
        x = cleat.zeros(3, 4, device=device)
        x[1:][::2, None, 1::2].fill_(1)
        self.same(x, [[0, 0, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0]])

    @on_every_device
    def test_bad_indices_raise_index_error_and_write_nothing(self, device):
        x = cleat.zeros(3, 4, device=device)
        for key in 3, (0, -5), (0, 0, 0), (..., ...), 1.0, "a", True, [0, 3], 2**70, [True, False]:
            with self.subTest(key=key):
                self.assertRaises(IndexError, x.__getitem__, key)
                self.assertRaises(IndexError, x.__setitem__, key, 1)
        self.assertRaisesRegex(IndexError, "broadcast", x.__getitem__, ([0, 1], [0, 1, 2]))
        self.assertRaises(ValueError, x.__getitem__, slice(None, None, 0))

        # A tensor's indices are checked on the device, so the error comes with the next wait.
        beyond = cleat.asarray([4], device=device)
        for key in beyond, ([1], beyond), (slice(None, None, -1), beyond):
            with self.assertRaises(IndexError):
                x[key] = 1
                device.synchronize()
            self.same(x, np.zeros((3, 4), np.float32))
