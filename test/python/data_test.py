"""Loading batches, and what else a long run needs."""

import collections
import itertools
import threading

import numpy as np

import cleat
from cleat import nn
from cleat.utils.data import DataLoader, FileDataset, TensorDataset
from harness import Test, on, on_every_device, random

INPUTS, LABELS = random(23, 2, 3), np.arange(23)


class Stream:
    def __iter__(self):
        return zip(INPUTS, LABELS.tolist(), strict=True)


class DataTest(Test):
    @on_every_device
    def test_an_epoch_has_each_sample_once_from_any_source(self, device):
        folder = self.folder()
        np.save(folder / "x.npy", INPUTS)
        cleat.save_safetensors(folder / "y", {"labels": LABELS, "other": INPUTS})
        files = FileDataset(folder / "x.npy", (folder / "y", "labels"))
        for dataset in TensorDataset(INPUTS, LABELS), files, list(Stream()), Stream():
            loader = DataLoader(dataset, 5, shuffle=True, device=device, shuffle_window=8)
            orders = []
            for seed in 1, 2, 1:
                cleat.manual_seed(seed)
                batches = list(loader)
                self.assertEqual([len(y) for _, y in batches], [5, 5, 5, 5, 3])
                for x, y in batches:
                    self.assertEqual((x.device, y.dtype), (device, cleat.int64))
                    self.same(x, INPUTS[y.numpy()])
                orders.append(cleat.concat([y for _, y in batches]).tolist())
            self.assertEqual(sorted(orders[0]), LABELS.tolist())
            self.assertNotEqual(orders[0], orders[1])
            self.assertEqual(orders[0], orders[2])

    def test_samples_may_nest_or_be_batches_already(self):
        pair = collections.namedtuple("pair", "name size")
        samples = [{"x": cleat.full((2,), i), "about": pair(f"#{i}", i / 2)} for i in range(5)]
        loader = DataLoader(samples, 2, drop_last=True, prefetch=False)
        self.assertEqual(len(loader), 2)
        *_, last = loader
        self.assertEqual(last["x"].tolist(), [[2, 2], [3, 3]])
        self.assertEqual(
            (last["about"].name, last["about"].size.tolist()), (["#2", "#3"], [1, 1.5])
        )
        endless = (np.full(3, i) for i in itertools.count())
        self.assertEqual(next(itertools.islice(DataLoader(endless, None), 4, 5)).tolist(), [4] * 3)

    def test_a_generator_may_refill_one_array(self):
        def refilled():
            array = np.zeros(2)
            for array[0] in range(6):
                yield array

        for size, shuffle in (None, False), (3, False), (3, True):
            batches = [x.view(-1, 2) for x in DataLoader(refilled(), size, shuffle)]
            self.assertEqual(sorted(cleat.concat(batches)[:, 0].tolist()), list(range(6)))

    def test_mistakes_reach_the_loop(self):
        once = DataLoader(iter(Stream()), 30)
        self.assertEqual(len(list(once)), 1)
        with self.assertRaisesRegex(ValueError, "only once"):
            list(once)
        with self.assertRaises(ZeroDivisionError):
            list(DataLoader(1 / i for i in (2, 1, 0)))
        with self.assertRaisesRegex(ValueError, r"shapes \[\(2,\), \(3,\)\]"):
            list(DataLoader([np.zeros(2), np.zeros(3)], 2))
        with self.assertRaisesRegex(ValueError, "one length"):
            TensorDataset(INPUTS, LABELS[1:])

    def test_your_code_runs_in_the_loops_thread_and_only_when_asked(self):
        seen = []

        def samples():
            for number in range(9):
                seen.append(threading.current_thread())
                yield number

        batches = iter(DataLoader(samples(), 2))
        self.assertEqual(next(batches).tolist(), [0, 1])
        self.assertEqual(seen, [threading.current_thread()] * 2)

    def test_a_seed_decides_the_draws_whichever_thread_is_ahead(self):
        def draws(is_loader_ahead):
            has_drawn = threading.Semaphore(0)

            def noise():
                for number in range(4):
                    if number and not is_loader_ahead:
                        self.assertTrue(has_drawn.acquire(timeout=60))
                    sample = cleat.randn(8) + nn.functional.dropout(cleat.ones(8))
                    if number and is_loader_ahead:
                        has_drawn.release()
                    yield sample

            cleat.manual_seed(3)
            drawn = []
            for number, batch in enumerate(DataLoader(noise(), None, prefetch=True)):
                if number < 3 and is_loader_ahead:
                    self.assertTrue(has_drawn.acquire(timeout=60))
                drawn += batch.tolist() + cleat.rand(8).tolist()
                if not is_loader_ahead:
                    has_drawn.release()
            return drawn

        drawn = draws(True)
        self.assertEqual(drawn, draws(False))
        self.assertEqual(len(set(drawn)), 64)

    def test_a_data_set_or_collate_fn_may_refill_one_array(self):
        class Reader:
            def __init__(self, buffer):
                self.buffer = buffer

            def __len__(self):
                return 4

            def __getitem__(self, index):
                self.buffer[:] = index
                return {"x": self.buffer}

        joined = np.zeros(2)

        def join(samples):
            joined[:] = [float(sample["x"][0]) for sample in samples]
            return {"x": joined}

        buffers = np.zeros(1), cleat.zeros(1)
        ways = (None, None), (2, None), (2, join)
        for buffer, (size, collate), prefetch in itertools.product(buffers, ways, (None, True)):
            batches = list(DataLoader(Reader(buffer), size, collate_fn=collate, prefetch=prefetch))
            self.same(cleat.concat([each["x"] for each in batches], axis=None), [0, 1, 2, 3])

    def test_batches_keep_a_subclass_types_and_gradients(self):
        class Doubled(TensorDataset):
            def __getitem__(self, index):
                return 2 * super().__getitem__(index)[0]

        w = cleat.asarray([1.0, 2.0], requires_grad=True)
        next(iter(DataLoader(Doubled(w), 2))).sum().backward()
        next(iter(DataLoader(TensorDataset(w), 1)))[0].sum().backward()
        self.same(w.grad, [3, 2])
        self.same(next(iter(DataLoader([np.float64(0.1)], device="cpu"))), np.array([0.1]))
        self.assertRaisesRegex(ValueError, "drop_last", DataLoader, [1], None, drop_last=True)
        self.assertRaises(TypeError, DataLoader, [1], 2.5)

    @on(["cpu"])
    def test_random_numbers_resume(self, device):
        cleat.rand(3, device=device)
        state = device.get_rng_state()
        expected = cleat.rand(3, device=device).tolist()
        device.manual_seed(5)
        device.set_rng_state(state)
        self.assertEqual(cleat.rand(3, device=device).tolist(), expected)
