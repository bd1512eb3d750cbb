"""An argument means what it does in PyTorch or the array API, or is refused."""

import math

import numpy as np

import cleat
from cleat import nn, optim
from cleat.nn import functional as F
from harness import Test, descend, on_every_device, random

MEANINGS = {
    "x.var(False)": 7.1875,
    "x.var(True)": 28.75 / 3,
    "x.std(False)": math.sqrt(7.1875),
    "x.sum(())": 15,
    "x.mean([])": 3.75,
    "x.norm(1.0, ())": 15,
    "x.max(cleat.asarray(1) * 3)": [[3, 3], [4, 8]],
    "x.min(x.T)": [[1, 2], [2, 8]],
    "x[None, :1].squeeze((0, 1, 2))": [1, 2],
    "x[:0].chunk(3)[2]": np.zeros((0, 2), np.float32),
    "x.half().clamp(x * 1e5)": np.float32([[1e5, 2e5], [4e5, 8e5]]),
    "x.long().add_(x.to(cleat.uint8), alpha=100)": [[101, 202], [404, 808]],
    "F.pad(x[0].long(), (1, 1), value=2**53 + 1) - 2**53": [1, 1 - 2**53, 2 - 2**53, 1],
    "F.pad(x[:1].int(), (0, 1, 1, 0), value=-3)": [[-3, -3, -3], [1, 2, -3]],
    "1 / F.pad(x[0], (1, 0), value=-0.0)": [-math.inf, 1, 0.5],
    "cleat.randint(255, 256, (1,), dtype=cleat.uint8)": [255],
    "nn.Linear(0, 2).bias": [0, 0],
}
REFUSALS = {
    TypeError: """
        x.sum(True); x.max(False); x.std(0, False); x.std(False, keepdim=True); x.to("cpu", True)
        x.to(cleat.int32, cleat.int64); x.long().clamp_(0.5); x.bool().add_(1)
        cleat.randint(0.5, 2, (1,)); nn.Module().register_parameter("p", x)
        nn.Module().register_buffer("b", [1]); setattr(nn.BatchNorm1d(1), "running_mean", 0)
        optim.SGD([w], lr=x[0, 0]); nn.Softplus(2)""",
    OverflowError: """
        x.to(cleat.uint8).fill_(256); x.int().masked_fill(x > 1, -math.inf)
        x.long().fill_(math.nan)
        cleat.full((1,), 2**31, dtype=cleat.int32); cleat.tensor([256.0], dtype=cleat.uint8)
        x.to(cleat.uint8).clamp(300); F.pad(x.int(), (1, 0), value=2**40)""",
    cleat.InvalidArgument: """
        cleat.randint(200, 300, (1,), dtype=cleat.uint8)
        cleat.randint(-1, 1, (1,), dtype=cleat.uint8)
        cleat.randint(3, (1,), dtype=cleat.bool); cleat.randint(300, (1,), dtype=cleat.bfloat16)
        cleat.randint(2**63 - 2, 2**63 + 2, (1,)); cleat.randperm(257, dtype=cleat.uint8)
        x.norm("fro"); x.chunk(0); nn.Dropout(2); F.dropout(x, -1, False); nn.ReLU().train("no")
        cleat.autocast("cuda").__enter__(); cleat.autocast(cleat.float16).__enter__()
        x.__array_namespace__(api_version="1.0"); x.cpu().__dlpack__(stream=5)
        x.cpu().__array__(np.float64, copy=False); optim.SGD([w], nesterov=True)""",
    cleat.Unsupported: """
        x.to_device("cpu", stream=1); F.leaky_relu(x, w[0]); F.elu(x, w[0])
        F.cross_entropy(x, cleat.arange(2), w); F.binary_cross_entropy_with_logits(x, x, w)
        F.scaled_dot_product_attention(x, x, x, scale=w[0])
        optim.Adam([w]).param_groups[0].setdefault("amsgrad", True)
        optim.SGD([w]).param_groups[0].__setitem__("maximize", True)""",
}


def evaluate(call):
    x, w = cleat.asarray([[1.0, 2], [4, 8]]), cleat.ones(2, requires_grad=True)
    return eval(call, {"F": F, "x": x, "w": w} | globals())


class FunctionsTest(Test):
    def test_arguments_have_pytorchs_meaning(self):
        for call, expected in MEANINGS.items():
            self.same(evaluate(call), expected, 1e-6, call)

    def test_the_rest_are_refused(self):
        for kind, calls in REFUSALS.items():
            for call in (each for line in calls.strip().split("\n") for each in line.split(";")):
                with self.assertRaises(kind, msg=call):
                    evaluate(call.strip())

    @on_every_device
    def test_an_update_with_alpha_rounds_once(self, device):
        x, other = cleat.asarray(
            [[-60000, -1000], [40000, 500]], dtype=cleat.float16, device=device
        )
        self.same(x.clone().add_(other, alpha=2.0008), np.float16([20032, 0.4]), 1e-3)
        self.same(x.sub_(other, alpha=-2.0008), np.float16([20032, 0.4]), 1e-3)
        exact = cleat.zeros(1, dtype=cleat.float64, device="cpu")
        self.same(exact.add_(cleat.ones(1, device="cpu"), alpha=0.1), [0.1])

    def test_to_takes_each_of_pytorchs_forms(self):
        x, other = cleat.ones(1), cleat.ones(1, dtype=cleat.int32, device="cpu { threads: 1 }")
        self.assertIs(x.to(cleat.float32, True), x)
        self.assertIsNot(x.to(cleat.float32, False, True), x)
        self.assertIsNot(x.to(x, False, True), x)
        self.same(x.type_as(other) + other, np.int32([2]))

    @on_every_device
    def test_autocast_holds_on_its_type_of_device(self, device):
        x = cleat.ones(1, 1, device=device)
        for kind in "cpu", "opencl":
            with cleat.autocast(kind, cleat.float16):
                self.assertEqual(F.linear(x, x).dtype is cleat.float16, kind == device.type)
            with cleat.autocast(), cleat.autocast(kind, cleat.float32, enabled=False):
                self.assertEqual(F.linear(x, x).dtype is cleat.float32, kind == device.type)


class LayersTest(Test):
    def test_a_reset_leaves_the_parameters_of_a_subclass(self):
        for layer in nn.Linear(2, 2), nn.Conv2d(1, 1, 1):
            layer.gain = nn.Parameter(cleat.ones(1))
            layer.reset_parameters()
            self.same(layer.gain, [1])

    def test_appending_to_a_slice_replaces_nothing(self):
        tail = nn.Sequential(nn.ReLU(), nn.Tanh())[1:].append(nn.Sigmoid())
        self.assertEqual([type(each) for each in tail], [nn.Tanh, nn.Sigmoid])

    def test_attention_follows_its_mask_beside_padding(self):
        layer, x = nn.MultiheadAttention(4, 1), cleat.asarray(random(3, 1, 4))
        padding, mask = cleat.zeros(1, 3), cleat.asarray(random(3, 3))
        expected = layer(x, x, x, attn_mask=mask)[0].numpy()
        self.same(layer(x, x, x, padding, attn_mask=mask, is_causal=True)[0], expected, 1e-6)


class OptimizersTest(Test):
    def test_adam_decouples_its_decay_when_told(self):
        for kind, given, loaded, expected in [
            (optim.Adam, {}, True, 9.4),
            (optim.Adam, {"decoupled_weight_decay": True}, None, 9.4),
            (optim.Adam, {"decoupled_weight_decay": True}, False, 9.9),
            (optim.AdamW, {}, False, 9.4),
        ]:
            w = nn.Parameter(cleat.asarray(10.0))
            optimizer = kind([w], 0.1, weight_decay=0.5, **given)
            if loaded is not None:
                state = optimizer.state_dict()
                state["param_groups"][0]["decoupled_weight_decay"] = loaded
                optimizer.load_state_dict(state)
            descend(optimizer, w)
            self.same(w, expected, 1e-6)

    def test_a_wrong_state_changes_nothing(self):
        w, longer = nn.Parameter(cleat.zeros(1)), nn.Parameter(cleat.zeros(2))
        optimizer = optim.Adam([w], 1)
        for cause, other in (
            ("no betas", optim.SGD([nn.Parameter(cleat.zeros(1))])),
            ("does not fit", optim.Adam([longer], 5)),
        ):
            self.assertRaisesRegex(ValueError, cause, optimizer.load_state_dict, other.state_dict())
            self.assertEqual(optimizer.param_groups[0]["lr"], 1)

    def test_a_state_stays_with_its_parameter_when_the_groups_are_edited(self):
        first, second = (nn.Parameter(cleat.zeros(())) for _ in range(2))
        optimizer = optim.SGD([first, second], 1, 0.5)
        descend(optimizer, 4 * first, second)
        del optimizer.param_groups[0]["params"][0]
        descend(optimizer, second)
        self.same(second, -2.5)
        optimizer.param_groups.append({"params": [first]})
        self.assertRaisesRegex(TypeError, "add_param_group", optimizer.step)
