"""Convolutional networks, beside PyTorch's."""

import random as choices
import runpy
import subprocess
import sys
import unittest

import numpy as np
from PIL import Image

import cleat
from cleat import nn
from cleat.nn import functional as F
from harness import SOURCE, Test, needs_torch, on, on_every_device, random, torch

EXAMPLE = SOURCE / "examples/python/finetune_resnet.py"


def relative_error(actual, expected):
    expected = expected.detach().double().numpy()
    return np.abs(actual.double().numpy() - expected).max() / max(np.abs(expected).max(), 1e-30)


class ImagesTest(Test):
    def compare(self, device, name, arrays, options, dtype="float32", tolerance=1e-5):
        """The function's result and gradients. Returns False if PyTorch refuses it too."""
        ours = [cleat.asarray(x, device=device).to(getattr(cleat, dtype)) for x in arrays]
        theirs = [torch.tensor(x.double().numpy(), requires_grad=True) for x in ours]
        case = f"{name} {dtype} {[x.shape for x in arrays]} {options}"
        try:
            expected = getattr(torch.nn.functional, name)(*theirs, **options)
        except RuntimeError:
            expected = None
        if expected is None or expected.numel() == 0:
            with self.assertRaises(ValueError, msg=case):
                getattr(F, name)(*ours, **options)
            return False
        result = getattr(F, name)(*[x.requires_grad_() for x in ours], **options)
        self.assertEqual(result.shape, expected.shape, case)
        slopes = cleat.asarray(random(*result.shape, seed=9), device=device).to(result.dtype)
        result.backward(slopes)
        expected.backward(torch.tensor(slopes.double().numpy()))
        pairs = [(result, expected)] + [(a.grad, b.grad) for a, b in zip(ours, theirs, strict=True)]
        for which, (actual, wanted) in enumerate(pairs):
            self.assertLess(relative_error(actual.detach(), wanted), tolerance, f"{which}: {case}")
        return True

    # oneDNN has many kernels, each with its own edges. Conformance has OpenCL's.
    @needs_torch
    @on(["cpu"])
    def test_random_convolutions(self, device, count=600):
        pick = choices.Random(1).choice
        valid = 0
        for _ in range(count):
            groups, transposed = pick([1, 1, 1, 2, 16]), pick([False, False, True])
            inputs, outputs = (pick([1, 1, 3, 8, 16, 20, 64][: 9 - groups // 3]) for _ in "io")
            size = pick([1, 2, 3, 3, 5, 7]), pick([1, 2, 3, 3, 5, 7])
            x = random(pick([1, 2, 5]), inputs * groups, pick(range(1, 20)), pick(range(1, 20)))
            shape = (inputs * groups, outputs) if transposed else (outputs * groups, inputs)
            options = {
                "stride": (pick([1, 1, 2, 3]), pick([1, 1, 2, 4])),
                "padding": (pick([0, 0, 1, 2, 3]), pick([0, 1, 1, 2, 6])),
                "dilation": (pick([1, 1, 1, 2]), pick([1, 1, 1, 3])),
                "groups": groups,
            } | ({"output_padding": (pick([0, 0, 1]), pick([0, 0, 1, 2]))} if transposed else {})
            name = "conv_transpose2d" if transposed else "conv2d"
            dtype, tolerance = pick([("float32", 2e-5), ("bfloat16", 2e-2)])
            arrays = [x, random(*shape, *size), random(outputs * groups)]
            valid += self.compare(device, name, arrays, options, dtype, tolerance)
        self.assertGreater(valid, count // 2)

    @needs_torch
    @on(["cpu"])
    def test_random_pooling(self, device):
        pick = choices.Random(2).choice
        for _ in range(300):
            options = {
                "kernel_size": (pick([1, 2, 3, 4]), pick([2, 3, 5])),
                "stride": pick([None, 1, 2, (3, 2)]),
                "padding": pick([0, 1, (0, 1), 2]),
                "ceil_mode": pick([False, True]),
            }
            name = pick(["max_pool2d", "avg_pool2d"])
            if name == "avg_pool2d":
                options["count_include_pad"] = pick([False, True])
            x = random(2, pick([1, 17]), pick(range(1, 12)), pick(range(1, 12)))
            self.compare(device, name, [x], options)

    @needs_torch
    @on(["cpu"])
    def test_the_forms_that_python_adds(self, device):
        image, weight = random(3, 8, 12), random(4, 3, 2, 3)
        for padding in "same", "valid":
            self.compare(device, "conv2d", [image, weight], {"padding": padding})
        for name in "adaptive_avg_pool2d", "adaptive_max_pool2d":
            for size in 1, (2, 3):
                self.compare(device, name, [image], {"output_size": size})
        with self.assertRaisesRegex(cleat.Unsupported, "divides"):
            F.adaptive_avg_pool2d(cleat.asarray(image), 5)

    @needs_torch
    @on(["cpu"])
    def test_layers_have_pytorchs_state_and_modes(self, device):
        def network(nn):
            return nn.Sequential(
                nn.Conv2d(2, 6, (3, 2), 2, 1, groups=2),
                nn.BatchNorm2d(6, momentum=0.3),
                nn.ConvTranspose2d(6, 4, 3, 2, 1, 1, bias=False),
                nn.BatchNorm2d(4, affine=False, track_running_stats=False),
                nn.AvgPool2d(2),
                nn.AdaptiveMaxPool2d((2, 1)),
                nn.Flatten(),
                nn.BatchNorm1d(8),
            )

        ours, theirs = network(nn).to(device), network(torch.nn)
        self.assertEqual(list(ours.state_dict()), list(theirs.state_dict()))
        ours.load_state_dict(theirs.state_dict())
        for seed, training in enumerate([True, True, False]):
            x = random(5, 2, 7, 6, seed=seed)
            result = ours.train(training)(cleat.asarray(x, device=device))
            self.same(result.detach(), theirs.train(training)(torch.tensor(x)), 1e-4)
        for name, value in theirs.state_dict().items():
            self.same(ours.state_dict()[name], value, 1e-5, name)

    @on(["cpu"])
    def test_autocast_computes_in_halves_and_keeps_float32_weights(self, device):
        conv, head = nn.Conv2d(2, 4, 3, device=device), nn.Linear(16, 3, device=device)
        x = cleat.asarray(random(5, 2, 4, 4), device=device)
        exact = head(conv(x).view(5, -1))
        with cleat.autocast(device.type):
            rough = head(conv(x).view(5, -1))
            with cleat.autocast(enabled=False):
                self.assertEqual(conv(x).dtype, cleat.float32)
        rough.sum().backward()
        self.assertEqual((rough.dtype, conv.weight.grad.dtype), (cleat.bfloat16, cleat.float32))
        self.same(rough.float().detach(), exact.detach().numpy(), 0.03)
        self.assertEqual(conv(x).dtype, cleat.float32)


def torch_resnet18(state, x, training):
    """The network as timm defines it, from PyTorch's functions."""
    f = torch.nn.functional

    def conv_norm(x, conv, norm, stride):
        weight = state[f"{conv}.weight"]
        x = f.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        parts = "running_mean", "running_var", "weight", "bias"
        return f.batch_norm(x, *(state[f"{norm}.{part}"] for part in parts), training)

    x = f.max_pool2d(conv_norm(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{layer}.{i}" for layer in range(1, 5) for i in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in state else 1
        y = conv_norm(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        if stride > 1:
            x = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + conv_norm(y, f"{block}.conv2", f"{block}.bn2", 1)).relu()
    return f.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


@needs_torch
class ResNetTest(Test):
    @classmethod
    def setUpClass(cls):
        cls.example = runpy.run_path(str(EXAMPLE))
        try:
            cls.weights = cls.example["download"]()
        except Exception as error:
            raise unittest.SkipTest(
                f"ResNet-18, an optional download, is missing: {error}"
            ) from None

    def state(self, path):
        from safetensors.torch import load_file

        return load_file(path)

    @on_every_device
    def test_logits_and_gradients_are_pytorchs(self, device):
        model = self.example["ResNet18"]().to(device)
        model.load_state_dict(cleat.load_safetensors(self.weights))
        state = self.state(self.weights)
        x, labels = random(4, 3, 96, 96), np.array([1, 200, 30, 999])
        logits = model.eval()(cleat.asarray(x, device=device)).detach()
        self.assertLess(relative_error(logits, torch_resnet18(state, torch.tensor(x), False)), 1e-4)

        # In f32, a sum near 0 falls on the other side of a ReLU now and then, for PyTorch too.
        state = {name: value.double() for name, value in state.items()}
        for name, _ in model.named_parameters():
            state[name].requires_grad_()
        outputs = torch_resnet18(state, torch.tensor(x).double(), True)
        torch.nn.functional.cross_entropy(outputs, torch.tensor(labels)).backward()
        logits = model.train()(cleat.asarray(x, device=device))
        F.cross_entropy(logits, cleat.asarray(labels, device=device)).backward()
        for name, parameter in model.named_parameters():
            self.assertLess(relative_error(parameter.grad, state[name].grad), 1e-3, name)
        for name, buffer in model.named_buffers():
            self.assertLess(relative_error(buffer, state[name]), 1e-4, name)

    def test_the_example_tunes_a_head_that_pytorch_can_use(self):
        folder, generator = self.folder(), np.random.default_rng(0)
        stripes = np.arange(64) // 4 % 2 * 150
        for name, pattern in ("across", stripes[:, None, None]), ("down", stripes[None, :, None]):
            (folder / name).mkdir()
            (folder / name / "._0.jpg").write_text("from a file manager")
            for i, (mode, suffix) in enumerate([("RGB", "JPG"), ("L", "png"), ("RGBA", "png")] * 3):
                pixels = (pattern + generator.integers(100, size=(64, 64, 3))).astype(np.uint8)
                Image.fromarray(pixels).convert(mode).save(folder / name / f"{i}.{suffix}")
        output = folder / "tuned.safetensors"
        flags = ["--device", "cpu", "--side", "64", "--output", output]
        printed = subprocess.check_output([sys.executable, EXAMPLE, folder, *flags], text=True)
        self.assertIn("18 of the 18", printed)

        tuned, first = self.state(output), self.state(self.weights)
        self.assertEqual(tuned.keys(), first.keys())
        self.assertTrue(all(tuned[name].equal(first[name]) for name in first if "fc" not in name))
        images = self.example["ImageFolder"](folder, 64)
        x = self.example["normalised"](cleat.asarray(np.stack([images[0][0], images[17][0]])))
        logits = torch_resnet18(tuned, torch.tensor(x.numpy()), False)
        self.assertEqual(logits.argmax(1).tolist(), [0, 1])
