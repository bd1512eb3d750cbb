"""Schedules for the learning rate."""

import copy
import itertools
import warnings

import numpy as np

import cleat
from cleat.optim import lr_scheduler
from harness import Test, needs_torch, torch

SCHEDULES = (
    """
StepLR(o, 3, 0.5); StepLR(o, 1); CosineAnnealingLR(o, 4); CosineAnnealingLR(o, 1, 0.01)
CosineAnnealingLR(o, 5, 0.02); LinearLR(o); LinearLR(o, 0.7, 0.2, 9)
LinearLR(o, 0.5, total_iters=0)
LambdaLR(o, lambda i: 1 / (i + 2)); LambdaLR(o, [lambda i: 0.9**i, lambda i: 1 + i])
SequentialLR(o, [LinearLR(o, 0.1, total_iters=4), CosineAnnealingLR(o, 6)], [4])
SequentialLR(o, [StepLR(o, 2), LinearLR(o), LambdaLR(o, lambda i: 2), StepLR(o, 2)], [3, 6, 8])
SequentialLR(o, [LinearLR(o, 0.1), LinearLR(o, 0.5), StepLR(o, 2)], [0, 7])
""".strip()
    .replace("\n", "; ")
    .split("; ")
)


def sgd(xp=cleat):
    groups = [{"params": [xp.zeros(1, requires_grad=True)], "lr": rate} for rate in (1.0, 0.3)]
    return xp.optim.SGD(groups)


def made(xp, *calls):
    optimizer = sgd(xp)
    return optimizer, [
        eval(call, {**vars(xp.optim.lr_scheduler), "o": optimizer}) for call in calls
    ]


def rates(optimizer, schedules, steps):
    seen = []
    for _ in range(steps):
        for schedule in schedules:
            schedule.step()
        seen.append([group["lr"] for group in optimizer.param_groups] + schedules[0].get_last_lr())
    return np.array(seen)


class SchedulesTest(Test):
    def first_rates(self, setting, expected):
        np.testing.assert_allclose(rates(*setting, len(expected))[:, 0], expected, atol=1e-12)

    def test_a_cosine_rises_again_and_goes_on_from_a_rate_that_was_set(self):
        optimizer, schedules = setting = made(cleat, "CosineAnnealingLR(o, 3)")
        self.first_rates(setting, [0.75, 0.25, 0, 0.25, 0.75, 1])
        optimizer.param_groups[0]["lr"] = 2
        self.assertEqual(schedules[0].get_last_lr()[0], 1)
        self.first_rates(setting, [1.5, 0.5, 0])

    def test_schedules_multiply(self):
        setting = made(cleat, "LinearLR(o, 0.25, total_iters=3)", "CosineAnnealingLR(o, 3)")
        self.first_rates(setting, [0.5 * 0.75, 0.75 * 0.25, 0])
        self.first_rates(made(cleat, "LinearLR(o, 0.3, 0, 3)"), [0.2, 0.1, 0, 0])

    def test_each_resumes_from_its_state(self):
        for call, stop in itertools.product(SCHEDULES, (2, 7)):
            first, second = made(cleat, call), made(cleat, call)
            rates(*first, stop)
            second[0].load_state_dict(first[0].state_dict())
            second[1][0].load_state_dict(copy.deepcopy(first[1][0].state_dict()))
            self.assertEqual(second[1][0].get_last_lr(), first[1][0].get_last_lr())
            np.testing.assert_array_equal(rates(*second, 8), rates(*first, 8), call)

    def test_a_state_may_hold_only_the_position(self):
        optimizer, [schedule] = setting = made(cleat, SCHEDULES[-3])
        optimizer.param_groups[0]["lr"] = 0.5
        schedule.load_state_dict({"last_epoch": 7, "base_lrs": [1.0, 0.3]})
        self.first_rates(setting, [0.25])

    def test_wrong_arguments_are_refused(self):
        for kind, call in [
            (KeyError, "StepLR(o, 2, last_epoch=3)"),
            (ValueError, "LinearLR(o, 0)"),
            (ValueError, "LinearLR(o, 1, 2)"),
            (ValueError, "LambdaLR(o, [abs])"),
            (NotImplementedError, "SequentialLR(o, [StepLR(o, 2)], [], 3)"),
        ]:
            self.assertRaises(kind, made, cleat, call)
        with self.assertRaisesRegex(ValueError, "own optimizer"):
            lr_scheduler.SequentialLR(sgd(), [lr_scheduler.StepLR(sgd(), 2)], [])

    @needs_torch
    def test_any_two_match_pytorchs(self):
        def history(xp, calls):
            optimizer, schedules = setting = made(xp, *calls)
            start = rates(*setting, 6)
            optimizer.param_groups[0]["lr"] = 0.6
            return np.concatenate([start, rates(*setting, 9)])

        def resumed(xp, call):
            optimizer, _ = setting = made(xp, call)
            rates(*setting, 3)
            scope = {**vars(xp.optim.lr_scheduler), "o": optimizer}
            return rates(optimizer, [eval(f"{call[:-1]}, last_epoch=2)", scope)], 9)

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That the optimizer takes no steps.
            for calls in [
                *([each] for each in SCHEDULES),
                *itertools.product(SCHEDULES, SCHEDULES),
            ]:
                if (expected := history(torch, calls)).min() >= 0:
                    np.testing.assert_allclose(history(cleat, calls), expected, 1e-9, 1e-12, calls)
            for call in SCHEDULES[:-3]:
                np.testing.assert_allclose(resumed(cleat, call), resumed(torch, call), 1e-9, 1e-12)
