"""Gradients, layers and optimizers. What is written for PyTorch runs with both as `torch`."""

import copy
import gc
import pickle
import threading
import weakref

import numpy as np

import cleat
from cleat import nn, optim
from harness import Test, needs_torch, on_every_device, random, torch

CALLS = """
F.relu(x); F.leaky_relu(x, 0.2); F.elu(x, 0.5); F.silu(x); F.gelu(x); F.gelu(x, approximate="tanh")
F.softplus(x); F.softsign(x); F.sigmoid(x); F.tanh(x); F.softmax(x, dim=0); F.log_softmax(x, -1)
F.relu(x * 2, inplace=True); F.linear(x, y); F.linear(x, y, y[:, 0]); F.embedding(c[None], x.T)
F.pad(x, (1, 2), value=3); F.pad(x, (0, 0, 1, 0)); F.one_hot(c, 5) * x; F.dropout(x, training=False)
F.mse_loss(x, y); F.l1_loss(x, y, reduction="sum"); F.mse_loss(x, y, reduction="none")
F.binary_cross_entropy_with_logits(x, y.sigmoid(), w); F.cross_entropy(x, c)
F.cross_entropy(x, c, w); F.cross_entropy(x, c, ignore_index=4); F.cross_entropy(x[0], c[0])
F.nll_loss(x, c); F.cross_entropy(x, c, w, ignore_index=4, reduction="none")
F.nll_loss(x, c, w, ignore_index=0); F.nll_loss(x, c, ignore_index=4, reduction="sum")
F.cross_entropy(x.T[None], c[None], reduction="none"); x.view(x.size(0), -1); x.t().reshape(2, -1)
x.permute(1, 0).contiguous(); x.transpose(0, 1).flatten(); x.unsqueeze(1).expand(-1, 2, -1)
x[None, :, :1].squeeze(); x.split(2, 1)[2]; x.split([1, 3])[1]; x.chunk(3)[1]; x.view_as(y).clone()
xp.cat([x, y], dim=1); xp.flatten(x, 0, 1); x.sum(1); x.mean(dim=(0, 1), keepdim=True); x.var(0)
x.std(); x.norm(); x.norm(1, 0); x.max(); x.min(); x.max(1).values; x.min(0, keepdim=True)[0]
x[x.argmax(0), x.argmin(0)]; x * (x > 0).any(1, True)
x.abs().sqrt().log().exp().tanh().relu().pow(2); x.clamp(-1, 1); x.clamp(min=0); x.matmul(y.T)
x.softmax(1) + x.log_softmax(0); x.masked_fill(y > 0, -1e9); x.gather(1, c[:, None])
x * x.round().eq(1); x.scatter_add(1, c[:, None], y[:, :1])
(x * 1).add_(y, alpha=2).mul_(3).sub_(1).div_(2); x.half().float()
"""


def network(torch):
    nn, functional = torch.nn, torch.nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Linear(8, 8))
            self.register_buffer("scale", torch.ones(8) / 2)

        def forward(self, x):
            out = self.layers(x) * self.scale
            out += x
            return functional.gelu(out)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(5, 8)
            self.blocks = nn.ModuleList(Block() for _ in range(2))
            self.unused = nn.Linear(2, 2)
            self.head = nn.Linear(8, 5, bias=False)
            self.head.weight = self.table.weight

        def forward(self, x):
            x = self.table(x).mean(dim=1)
            for block in self.blocks:
                x = block(x)
            return self.head(x)

    return Net()


def train(torch, model, device, make_optimizer):
    model.to(device).train()
    model.blocks[0].requires_grad_(False)
    groups = [{"params": model.blocks.parameters(), "lr": 0.02}]
    groups.append({"params": [model.table.weight, *model.unused.parameters()]})
    optimizer = make_optimizer(torch.optim, groups)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=8, eta_min=0.001)
    criterion = torch.nn.CrossEntropyLoss()
    tokens = np.random.default_rng(0).integers(0, 5, (8, 2, 16, 3))
    losses = []
    for step, halves in enumerate(tokens):
        if step == 3:
            model.blocks[0].requires_grad_(True)
        optimizer.zero_grad()
        for half in halves:
            x = torch.from_numpy(half).to(device)
            loss = criterion(model(x), x[:, 0])
            loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        optimizer.step()
        schedule.step()
        losses += [loss.item(), norm.item(), model.table.weight.grad.sum().item()]
    return losses, optimizer


OPTIMIZERS = [
    lambda optim, groups: optim.AdamW(groups, 0.01, weight_decay=0.1),
    lambda optim, groups: optim.SGD(groups, 0.1, 0.9, nesterov=True, weight_decay=0.01),
    lambda optim, groups: optim.Adam(groups, betas=(0.8, 0.9), weight_decay=0.1),
    lambda optim, groups: optim.RMSprop(groups, 0.001, momentum=0.5, eps=1e-3),
    lambda optim, groups: optim.Adagrad(groups, eps=1e-3),
    lambda optim, groups: optim.Adadelta(groups),
]


@needs_torch
class PortingTest(Test):
    @on_every_device
    def test_functions_and_their_gradients_match_pytorchs(self, device):
        def evaluate(xp, where, call):
            scope = {"x": random(4, 5), "y": random(4, 5, seed=1), "w": abs(random(5))}
            scope = {
                k: xp.tensor(v, device=where, requires_grad=k != "w") for k, v in scope.items()
            }
            labels = xp.tensor([4, 0, 2, 4], device=where)
            result = eval(call, {"xp": xp, "F": xp.nn.functional, "c": labels}, scope)
            result.backward(xp.tensor(random(*result.shape, seed=2), device=where))
            return result, scope["x"].grad, scope["y"].grad

        for call in CALLS.strip().replace("\n", "; ").split("; "):
            pairs = zip(evaluate(cleat, device, call), evaluate(torch, "cpu", call), strict=True)
            for ours, theirs in pairs:
                self.assertEqual(ours is None, theirs is None, call)
                if theirs is not None:
                    self.same(ours, theirs, 1e-5, call)

    @on_every_device
    def test_a_training_loop_ports_by_changing_its_imports(self, device):
        for make in OPTIMIZERS if device.type == "cpu" else OPTIMIZERS[:1]:
            torch.manual_seed(0)
            theirs, ours = network(torch), network(cleat)
            ours.load_state_dict(theirs.state_dict())
            self.assertEqual(list(ours.state_dict()), list(theirs.state_dict()))
            expected, their_optimizer = train(torch, theirs, "cpu", make)
            losses, our_optimizer = train(cleat, ours, device, make)
            np.testing.assert_allclose(losses, expected, 2e-4, 2e-4)
            for name, value in theirs.state_dict().items():
                self.same(ours.state_dict()[name], value, 2e-4, name)

            # PyTorch's state loads too, and the next step is the same.
            for _ in range(3):
                their_optimizer.step()
            our_optimizer.load_state_dict(their_optimizer.state_dict())
            ours.load_state_dict(theirs.state_dict())
            their_optimizer.step(), our_optimizer.step()
            self.same(ours.head.weight, theirs.head.weight, 2e-5)

    def test_layers_and_first_values_match_pytorchs(self):
        x = random(3, 2, 4)
        for (
            layer
        ) in """Flatten() Identity(3) LeakyReLU(0.1) ELU(2) SiLU() GELU("tanh") Sigmoid() Tanh()
            Softplus() Softsign() Softmax(1) LogSoftmax(-1) Dropout().eval()""".split():
            ours, theirs = (
                eval(f"nn.{layer}", {"nn": xp.nn})(xp.tensor(x)) for xp in (cleat, torch)
            )
            self.same(ours, theirs, 1e-5, layer)
        for loss in "MSELoss", "L1Loss", "BCEWithLogitsLoss", "NLLLoss":
            y = (x[:, 0] > 0).astype(np.int64) if loss == "NLLLoss" else abs(x) / 3
            ours, theirs = (
                getattr(xp.nn, loss)(reduction="sum")(xp.tensor(x), xp.tensor(y))
                for xp in (cleat, torch)
            )
            self.same(ours, theirs, 1e-5, loss)
        for (
            call
        ) in """init.xavier_uniform_(w,2) init.xavier_normal_(w) init.kaiming_uniform_(w,5**0.5)
            init.kaiming_normal_(w,mode="fan_out",nonlinearity="relu") init.normal_(w,1,2)
            init.ones_(w) Linear(400,100).weight Embedding(400,100).weight""".split():
            ours, theirs = (
                eval(
                    f"nn.{call}", {"nn": xp.nn, "w": xp.empty(100, 400, requires_grad=True)}
                ).norm()
                for xp in (cleat, torch)
            )
            self.assertAlmostEqual(ours.item() / theirs.item(), 1, delta=0.03, msg=call)


class Cube(cleat.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return factor * x**3

    @staticmethod
    def backward(ctx, gradient):
        if ctx.factor == 0:
            raise KeyError("from backward")
        return gradient * 3 * ctx.factor * ctx.saved_tensors[0] ** 2, None


class GradientsTest(Test):
    @on_every_device
    def test_a_function_can_have_its_own_gradient(self, device):
        x = cleat.asarray([1.0, 2.0], device=device, requires_grad=True)
        Cube.apply(x + 1, 2).sum().backward()
        self.same(x.grad, [24, 54])
        self.assertRaisesRegex(KeyError, "from backward", Cube.apply(x, 0).sum().backward)
        self.assertTrue(cleat.is_grad_enabled())
        y = Cube.apply(x, 1).sum()
        x.data.zero_()
        self.assertRaisesRegex(ValueError, "written since", y.backward)

    def test_a_function_may_have_several_results_and_is_freed(self):
        class Pair(cleat.autograd.Function):
            forward = staticmethod(lambda ctx, x: (contexts.append(weakref.ref(ctx)), 2 * x, 3 * x))
            backward = staticmethod(lambda ctx, none, p, q: 2 * p + 3 * q)

        contexts = []
        gc.disable()
        self.addCleanup(gc.enable)
        x = cleat.ones((), requires_grad=True)
        _, p, q = Pair.apply(x)
        (p + 10 * q).backward()
        self.assertEqual(x.grad.item(), 32)
        self.assertIsNone(contexts[0]())

    def test_no_grad_is_a_block_and_a_decorator(self):
        x = cleat.ones(1, requires_grad=True)
        with cleat.no_grad():
            self.assertFalse((x * 2).requires_grad)
            self.assertTrue(cleat.enable_grad()(lambda: x * 2)().requires_grad)

        @cleat.no_grad()
        def doubles():
            yield x * 2

        for y in doubles():
            self.assertEqual((y.requires_grad, (x * 2).requires_grad), (False, True))

    def test_an_update_in_place_keeps_the_gradient_right_or_refuses(self):
        x = cleat.ones(2, requires_grad=True)
        total = cleat.zeros(2)
        total += x * 3
        total *= x
        total.sum().backward()
        self.same(x.grad, [6, 6])
        y, older = x * 1, cleat.zeros(2)
        view = y[0]
        self.assertRaisesRegex(ValueError, "leaf", x.add_, 1)
        self.assertRaisesRegex(ValueError, "shares its memory", y.add_, 1)
        self.assertRaisesRegex(ValueError, "shares its memory", view.add_, 1)
        with self.assertRaisesRegex(ValueError, "Sequence has recorded"), cleat.Sequence():
            older += x
        with cleat.no_grad():
            x -= x.grad
        self.same(x, [-5, -5])
        self.assertTrue(x.is_leaf and x.requires_grad)

    def test_updates_of_grad_and_data_reach_their_memory(self):
        w = cleat.ones(2, requires_grad=True)
        earlier = (w * 3).sum()
        w.data = w.data + 1
        (earlier + w.sum()).backward()
        w.grad.add_(w, alpha=0.5)
        first = w.grad[:1]
        first += w[:1]
        self.same(w.grad, [7, 5])
        w.grad.data = w.grad.data.clamp(max=6)
        w.data.add_(w.grad * w)
        self.same(w, [14, 12])

    def test_equal_elements_have_a_deviation_with_no_slope(self):
        x = cleat.ones(2, requires_grad=True)
        x.std().backward()
        self.same(x.grad, [0, 0])

    def test_threads_may_share_a_parameter(self):
        layer, x = nn.Linear(64, 64), cleat.ones(64, 64)
        optimizer = optim.SGD(layer.parameters())
        for _ in range(300):
            optimizer.zero_grad()
            threads = [threading.Thread(target=layer(x).sum().backward) for _ in range(2)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
            self.assertEqual(layer.weight.grad.min().item(), 128)


class RecordingTest(Test):
    def setUp(self):
        self.w = cleat.zeros((), requires_grad=True)
        self.optimizer = optim.SGD([self.w], 1)

    def do(self, actions):
        for action in actions.split():
            (-self.w).backward() if action == "backward" else getattr(self.optimizer, action)()

    def test_any_part_of_a_step_can_be_recorded(self):
        for before, recorded, between in [
            ("", "backward step zero_grad", ""),
            ("", "zero_grad backward", "step zero_grad"),
            ("", "backward", "step zero_grad"),
            ("backward", "backward", "step zero_grad"),
            ("backward", "backward backward", "step"),
            ("backward", "zero_grad backward step", "backward"),
        ]:
            self.setUp()
            self.do(f"{before} " + f"{recorded} {between} " * 3)
            expected = self.w.item()
            self.setUp()
            self.do(before)
            with cleat.Sequence() as part:
                self.do(recorded)
            for _ in range(3):
                part.run()
                self.do(between)
            self.assertEqual(self.w.item(), expected, (before, recorded, between))

    def test_a_run_never_drops_a_gradient_and_a_discarded_one_leaves_none(self):
        with self.assertRaises(KeyError), cleat.Sequence():
            self.do("backward")
            raise KeyError
        self.assertIsNone(self.w.grad)
        with cleat.Sequence() as part:
            self.do("backward")
        self.do("backward")
        self.assertRaisesRegex(ValueError, "would replace a gradient", part.run)
        self.assertEqual(self.w.grad.item(), -1)


class OptimizersTest(Test):
    def test_an_optimizer_made_after_forward_gets_the_gradient(self):
        w = cleat.ones((), requires_grad=True)
        loss = w * 3
        optimizer = optim.SGD([w], 1, 0.5)
        loss.backward()
        optimizer.step()
        self.assertEqual(w.item(), -2)
        for copied, again in (
            copy.deepcopy((w, optimizer)),
            pickle.loads(pickle.dumps((w, optimizer))),
        ):
            copied.backward()
            again.step()
            self.assertEqual(copied.item(), -4.5)

    def test_what_it_cannot_do_is_refused(self):
        layer = nn.Linear(1, 1)
        group = {"params": layer.parameters(), "maximize": True}
        self.assertRaisesRegex(NotImplementedError, "maximize", optim.SGD, [group])
        self.assertRaises(TypeError, setattr, layer, "weight", layer.weight * 2)
        optimizer = optim.SGD(layer.parameters())
        optimizer.param_groups[0]["params"].append(None)
        self.assertRaises(TypeError, optimizer.step)
        with self.assertRaises(IndexError):
            nn.Embedding(3, 1)(cleat.asarray([-1])).item()

    @on_every_device
    def test_a_recorded_step_equals_an_eager_one(self, device):
        def losses(is_recorded):
            cleat.manual_seed(1)
            model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 1))
            optimizer = optim.Adam(model.to(device).parameters(), 0.1)
            schedule = optim.lr_scheduler.StepLR(optimizer, 10, 0.5)
            x, last = cleat.empty(16, 4, device=device), cleat.empty((), device=device)

            def step():
                optimizer.zero_grad()
                loss = nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))
                loss.backward()
                optimizer.step()
                last.copy_(loss.detach())

            if is_recorded:
                with cleat.Sequence(device) as recorded:
                    step()
            for i in range(40):
                x[...] = random(16, 4, seed=i)
                recorded.run_async() if is_recorded else step()
                schedule.step()
                yield last.item()

        eager = list(losses(False))
        self.assertEqual(list(losses(True)), eager)
        self.assertLess(eager[-1], eager[0] / 5)

    @on_every_device
    def test_an_optimizer_follows_its_parameters_and_settings(self, device):
        layer = nn.Linear(1, 1, bias=False, device="cpu")
        nn.init.zeros_(layer.weight)
        first, second = optim.SGD(layer.parameters(), 1, 0.5), optim.SGD(layer.parameters(), 8)

        def after(optimizer):
            layer.zero_grad()
            layer.weight.sum().backward()
            optimizer.step()
            return layer.weight.item()

        self.assertEqual([after(first), after(second), after(first)], [-1, -9, -10.5])
        layer.to(device).to(cleat.float16)
        self.assertEqual(after(first), -12.25)
        first.param_groups[0].update(momentum=0, lr=2)
        self.assertEqual(after(first), -14.25)

    def test_training_resumes_from_copies_of_the_states(self):
        def make():
            model = nn.Linear(3, 2)
            optimizer = optim.AdamW(model.parameters(), 0.1)
            return model, optimizer, optim.lr_scheduler.LambdaLR(optimizer, lambda i: 0.5**i)

        def step(model, optimizer, schedule):
            optimizer.zero_grad(set_to_none=False)
            model(cleat.asarray(random(5, 3))).pow(2).sum().backward()
            optimizer.step(), schedule.step()

        first, second = make(), make()
        step(*first)
        for saved, loading in zip(first, second, strict=True):
            loading.load_state_dict(copy.deepcopy(saved.state_dict()))
        step(*first), step(*second)
        self.same(second[0].weight, first[0].weight.numpy())

    def test_modules_print_and_refuse_a_wrong_state_whole(self):
        model = nn.Sequential(nn.Linear(2, 3), nn.Dropout(0.1))
        self.assertEqual(
            repr(model),
            "Sequential(\n  (0): Linear(in_features=2, out_features=3, bias=True)\n"
            "  (1): Dropout(p=0.1)\n)",
        )
        before = copy.deepcopy(model)
        state = {"0.weight": np.zeros((3, 2)), "0.bias": np.zeros(4)}
        self.assertRaisesRegex(ValueError, r"0.bias .* \(3,\)", model.load_state_dict, state)
        state["extra"] = state.pop("0.bias")
        self.assertRaisesRegex(ValueError, "0.bias.*extra", model.load_state_dict, state)
        self.same(model[0].weight, before[0].weight.numpy())
        self.assertEqual(model.load_state_dict(state, strict=False), (["0.bias"], ["extra"]))
        self.assertFalse(model[0].weight.any() or not before[0].weight.any())
