"""Loading batches, and what else a long run needs."""

import collections
import itertools

import numpy as np

import cleat
from cleat import nn, optim
from cleat.utils.data import DataLoader, FileDataset, TensorDataset
from harness import Test, needs_torch, on, on_every_device, random, torch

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

    @needs_torch
    def test_a_warm_up_before_another_schedule_is_pytorchs(self):
        def rates(nn, optim, then):
            sgd, schedules = optim.SGD(nn.Linear(1, 1).parameters(), 0.5), optim.lr_scheduler
            parts = [schedules.LinearLR(sgd, 0.1, total_iters=4), getattr(schedules, then)(sgd, 6)]
            schedule = schedules.SequentialLR(sgd, parts, [4])
            for _ in range(11):
                yield sgd.param_groups[0]["lr"]
                sgd.step()
                schedule.step()

        for then in "CosineAnnealingLR", "StepLR":
            expected = list(rates(torch.nn, torch.optim, then))
            np.testing.assert_allclose(list(rates(nn, optim, then)), expected, atol=1e-12)

    @on(["cpu"])
    def test_random_numbers_resume(self, device):
        cleat.rand(3, device=device)
        state = device.get_rng_state()
        expected = cleat.rand(3, device=device).tolist()
        device.manual_seed(5)
        device.set_rng_state(state)
        self.assertEqual(cleat.rand(3, device=device).tolist(), expected)
