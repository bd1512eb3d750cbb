"""torch.compile(backend="cleat"). Eager runs on the same device are the reference."""

import copy
import unittest
from unittest import mock

import torch
from torch import nn
from torch.nn import functional as F

import cleat.torch
from cleat.torch import _compile
from support import ON_OPENCL, Test, assert_close


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.inward, self.outward = (
            nn.LayerNorm(16),
            nn.Linear(16, 48),
            nn.Linear(16, 16),
        )

    def forward(self, x):
        q, k, v = self.inward(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        seen = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + F.dropout(self.outward(seen.transpose(1, 2).flatten(2)), 0.25)


class CompileTest(Test):
    def setUp(self):
        super().setUp()
        torch.compiler.reset()
        patch = mock.patch.object(_compile._Recording, "run", autospec=True)
        run = _compile._Recording.run
        self.runs = patch.start()
        self.runs.side_effect = run
        self.addCleanup(patch.stop)

    def test_training_with_changing_lengths_and_dropout_follows_the_eager_model(self):
        eager = Block().to("cleat")
        compiled = torch.compile(copy.deepcopy(eager), backend="cleat")
        for step, length in enumerate((4, 4, 6, 7, 6, 7, 4)):
            x = torch.randn(2, length, 16, device="cleat")
            results = []
            for model in eager, compiled:
                model.zero_grad()
                torch.manual_seed(step)
                y = model(x)
                y.square().sum().backward()
                gradients = [parameter.grad for parameter in model.parameters()]
                results.append((y, gradients, torch.rand(2, device="cleat")))
            assert_close(*results, atol=1e-4, rtol=1e-4)
        self.assertGreaterEqual(self.runs.call_count, 8)

    def test_images_keep_their_layout_and_batch_norm_its_statistics(self):
        layers = nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()
        eager = nn.Sequential(*layers).to("cleat", memory_format=torch.channels_last)
        compiled = torch.compile(copy.deepcopy(eager), backend="cleat")
        for _ in range(2):
            x = torch.randn(2, 4, 5, 5, device="cleat").to(memory_format=torch.channels_last)
            assert_close(compiled(x), eager(x))
        assert_close(list(compiled.buffers()), list(eager.buffers()))
        self.assertEqual(self.runs.call_count, 2)

    def test_a_backward_pass_frees_what_was_saved_as_it_goes(self):
        def peak_of(model):
            for _ in range(2):
                model.zero_grad()
                loss = model(x).sum()
                torch.accelerator.synchronize()
                torch.accelerator.reset_peak_memory_stats()
                loss.backward()
                torch.accelerator.synchronize()
            return torch.accelerator.max_memory_allocated() - torch.accelerator.memory_allocated()

        # Each layer's gradient is as large as the input that it saved, and takes its place.
        x = torch.randn(256, 256, device="cleat")
        model = nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(16))).to("cleat")
        peak = peak_of(torch.compile(model, backend="cleat"))
        # The CPU backend defers nothing unasked, so there all gradients take memory at the call.
        self.assertLess(peak, (6 if ON_OPENCL else 22) * x.nbytes)

    def test_results_of_one_call_outlast_the_next(self):
        compiled = torch.compile(lambda x, factor: (x * factor, x.T), backend="cleat")
        inputs = [torch.full((2, 3), float(i), device="cleat") for i in range(4)]
        results = [compiled(x, 0.5 + i // 2) for i, x in enumerate(inputs)]
        self.assertEqual([y[0, 0].item() for y, _ in results], [0, 0.5, 3, 4.5])
        self.assertEqual([y[0, 0].item() for _, y in results], [0, 1, 2, 3])

    def test_inputs_may_be_changed_and_share_memory(self):
        def update(x, y):
            x.add_(y)
            return x * 2

        compiled = torch.compile(update, backend="cleat")
        rows = torch.ones(3, 2, device="cleat")
        for first, second in (0, 1), (1, 2), (2, 0), (0, 1):
            compiled(rows[first], rows[second])
        self.assertEqual(rows[:, 0].tolist(), [4, 2, 3])

    def test_an_input_may_be_given_other_memory(self):
        def replace(x, y):
            x.set_(y * 2)
            return y + 1

        compiled = torch.compile(replace, backend="cleat")
        for value in 1.0, 2.0, 3.0:
            x, y = torch.zeros(2, device="cleat"), torch.full((2,), value, device="cleat")
            with torch.no_grad():
                compiled(x, y)
            self.assertEqual(x.tolist(), [2 * value] * 2)

    def test_constants_of_the_graph_last(self):
        def shift(x):
            return x + torch.tensor([1.0, 2.0], device=x.device) * torch.tensor(3.0).to(x.device)

        compiled = torch.compile(shift, backend="cleat")
        for value in 1.0, 2.0, 3.0:
            x = torch.full((2,), value, device="cleat")
            self.assertEqual(compiled(x).tolist(), [value + 3, value + 6])

    def test_a_graph_break_and_an_op_that_needs_the_host(self):
        def compute(x):
            y = x * 2
            if y.sum() > 0:
                y = torch.special.bessel_j0(y)
            return y + 1

        cleat.torch.forbid_fallbacks(False)
        compiled = torch.compile(compute, backend="cleat")
        for value in 1.0, -1.0, 0.5:
            x = torch.full((2,), value, device="cleat")
            assert_close(compiled(x), compute(x.cpu()))

    def test_tensors_on_the_cpu_and_other_streams(self):
        compiled = torch.compile(lambda x: x.sin() + 1, backend="cleat")
        assert_close(compiled(torch.zeros(2)), torch.ones(2))
        with torch.cleat.stream(torch.cleat.Stream()):
            y = compiled(torch.zeros(2, device="cleat"))
        self.assertEqual((y.tolist(), self.runs.call_count), ([1, 1], 1))

    def test_a_bad_index_raises(self):
        compiled = torch.compile(lambda x, i: x[i] + 1, backend="cleat")
        x = torch.ones(3, device="cleat")
        with self.assertRaises(IndexError):
            compiled(x, torch.tensor([3], device="cleat")).cpu()
        self.assertEqual(compiled(x, torch.tensor([2], device="cleat")).tolist(), [2])

    def test_an_option_is_refused(self):
        with self.assertRaisesRegex(Exception, "takes no mode or options"):
            torch.compile(lambda x: x + 1, backend="cleat", mode="max-autotune")(torch.ones(1))


if __name__ == "__main__":
    unittest.main()
