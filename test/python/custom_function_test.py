"""Functions with gradients of the user's own."""

import gc
import weakref

import cleat
from cleat import nn
from cleat.autograd import Function
from harness import Test, on_every_device


class Fork(Function):
    """Its owner gets the gradients that `backward` is called with."""

    @staticmethod
    def forward(ctx, x, owner):
        ctx.owner = owner
        ctx.set_materialize_grads(owner.wants_zeros)
        constant = x * 0
        ctx.mark_non_differentiable(constant)
        return x * 1, "text", x * 2, constant

    @staticmethod
    def backward(ctx, *gradients):
        ctx.owner.calls.append(
            [g.tolist() if isinstance(g, cleat.Tensor) else g for g in gradients]
        )
        return sum(g for g in gradients if g is not None).clamp(-1, 1), None, None


class Owner(nn.Module):
    def __init__(self, wants_zeros=True):
        self.wants_zeros, self.calls = wants_zeros, []


class Double(Function):
    @staticmethod
    def forward(x, owner=None):
        return 2 * x

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.owner = inputs[1]

    @staticmethod
    def backward(ctx, gradient):
        ctx.owner and ctx.owner.calls.append(gradient.item())
        return 2 * gradient, None


class CustomFunctionTest(Test):
    @on_every_device
    def test_backward_is_called_once_with_every_gradient(self, device):
        w, owner = cleat.ones((), device=device, requires_grad=True), Owner()
        first, _, second, constant = Fork.apply(w, owner)
        self.assertFalse(constant.requires_grad)
        (2 * first + first - 2 * second).backward()
        self.assertEqual((owner.calls, w.grad.item()), ([[3, None, -2, 0]], 1))

    def test_an_unused_result_has_zeros_or_none(self):
        for wants_zeros, expected in (True, [0, None, 1, 0]), (False, [None, None, 1, None]):
            owner = Owner(wants_zeros)
            Fork.apply(cleat.ones((), requires_grad=True), owner)[2].backward()
            self.assertEqual(owner.calls, [expected])

    @on_every_device
    def test_it_can_be_recorded(self, device):
        w = cleat.ones((), device=device, requires_grad=True)
        with cleat.Sequence(device) as step:
            (Double.apply(w) ** 2).backward()
        w.data.fill_(3)
        step.run()
        self.same(w.grad, 24)

    def test_a_context_that_leads_to_its_own_graph_is_collected(self):
        w = cleat.ones((), requires_grad=True)
        for keep in (
            lambda owner: Double.apply(w, owner),
            lambda owner: Fork.apply(w, owner),
            lambda owner: Double.apply(Double.apply(w, owner) + 1, owner).exp(),
            lambda owner: sum(Fork.apply(w, owner)[::2]),
        ):
            owner = Owner()
            owner.output, alive = keep(owner), weakref.ref(owner)
            del owner
            gc.collect()
            self.assertIsNone(alive())

    def test_a_context_lives_while_any_graph_needs_it(self):
        w, owner = cleat.ones((), requires_grad=True), Owner()
        owner.output, calls = Double.apply(w, owner), owner.calls
        loss = owner.output * 3
        del owner
        gc.collect()
        loss.backward()
        self.assertEqual((calls, w.grad.item()), ([3], 6))

    def test_what_a_context_cannot_do_is_refused(self):
        ctx = cleat.autograd.FunctionCtx()
        self.assertRaisesRegex(NotImplementedError, "new tensors", ctx.mark_dirty, cleat.ones(1))
        self.assertRaisesRegex(TypeError, "attribute", ctx.save_for_backward, 3)
