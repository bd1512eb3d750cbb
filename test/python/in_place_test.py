"""Writes in place reach every tensor that they would in PyTorch, or raise."""

import math

import numpy as np

import cleat
from cleat import nn
from cleat.nn import functional as F
from harness import Test, on_every_device, random

VIEWS = (
    """
y.view(2, -1); y.reshape(-1); y.flatten(1); y.contiguous(); y.view(6, 2, 2); y[0].view(-1)
y[:, 1:].flatten(1); y.flatten(2).flatten(1); cleat.flatten(y); y.view(2, -1)[:, ::2]
""".strip()
    .replace("\n", "; ")
    .split("; ")
)
WRITES = (
    """
t += 1; t[0] = 1; t[[0]] = 1; t[t > 0] = 1; t.zero_(); t.copy_(t * 2); t.data.mul_(2); t.normal_()
cleat.exp(t, out=t); F.relu(t, True); F.dropout(t, inplace=True); t.detach().clamp_(0, 1)
t += cleat.ones((), requires_grad=True)
""".strip()
    .replace("\n", "; ")
    .split("; ")
)


def convolved(device=None):
    return F.conv2d(cleat.ones(2, 1, 4, 4, device=device), cleat.ones(3, 1, 3, 3, device=device))


class LayersTest(Test):
    @on_every_device
    def test_a_layer_updates_and_returns_its_input(self, device):
        for layer, expected in [
            (nn.ReLU(True), [0, 2]),
            (nn.LeakyReLU(0.5, True), [-0.5, 2]),
            (nn.ELU(2, True), [2 * math.expm1(-1), 2]),
            (nn.SiLU(True), [-1 / (1 + math.e), 2 / (1 + math.exp(-2))]),
            (nn.Dropout(1, True), [0, 0]),
        ]:
            whole = cleat.asarray([7.0, -1, 2], device=device)
            part = whole[1:]
            self.assertIs(layer(part), part)
            self.same(whole, [7, *expected], 1e-6)

    def test_it_keeps_the_gradient_and_the_layout(self):
        w = cleat.asarray([-1.0, 2], requires_grad=True)
        y = w * 3
        nn.LeakyReLU(0.5, inplace=True)(y)
        y.sum().backward()
        self.same(w.grad, [1.5, 3])
        self.assertRaisesRegex(ValueError, "leaf", nn.ReLU(True), w)
        self.assertRaisesRegex(TypeError, "integers", nn.SiLU(True), cleat.arange(2))
        images = nn.Conv2d(1, 3, 1)(cleat.ones(1, 1, 2, 2))
        self.assertEqual(nn.ReLU(True)(images).stride()[1], 1)


class ChannelsLastTest(Test):
    def test_a_write_that_would_miss_the_other_tensor_raises(self):
        for view in VIEWS:
            y = convolved().relu()
            flat = eval(view)
            for write in WRITES:
                for t in y, flat:
                    with self.assertRaisesRegex(cleat.Error, "channels-last", msg=(view, write)):
                        exec(write, {"cleat": cleat, "F": F, "t": t})
            self.assertEqual((y.min().item(), flat.max().item()), (9, 9))

    def test_either_may_be_written_once_it_is_alone(self):
        y = convolved("cpu")
        first, second = y.view(2, -1), y.flatten()
        self.assertFalse(first.numpy().flags.writeable)
        del y
        self.assertRaises(cleat.Error, first.zero_)
        del second
        self.same(first.add_(1), np.full((2, 12), 10, np.float32))
        y = convolved()
        self.assertEqual(y.flatten(1).sum().item(), 216)
        self.assertEqual(y.zero_().sum().item(), 0)

    def test_a_view_that_needs_no_copy_is_written_through(self):
        y = convolved()
        y.flatten(2)[0, 1, 3] = -1
        self.assertEqual(y[0, 1, 1, 1].item(), -1)

    def test_images_that_were_permuted_by_hand_are_as_in_pytorch(self):
        array = random(2, 4, 4, 3)
        for images in (
            cleat.tensor(array).permute(0, 3, 1, 2),
            cleat.from_numpy(array.transpose(0, 3, 1, 2)),
        ):
            self.assertRaisesRegex(cleat.Error, "without a copy", images.view, 2, -1)
            images.contiguous().zero_(), images.reshape(2, -1).zero_()
            self.same(images, random(2, 4, 4, 3).transpose(0, 3, 1, 2))
