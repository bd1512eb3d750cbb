"""Layers and optimizers that have kernels of their own, beyond what the op database tries."""

import itertools

import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

from support import ON_OPENCL, Test, assert_close

LOOSE = {"rtol": 1e-4, "atol": 1e-5}


def with_gradients(y, inputs, **options):
    slopes = torch.arange(y.numel()).cos().view(y.shape).to(y)
    return [y, *torch.autograd.grad(y, inputs, slopes, **options)]


class LayersTest(Test):
    def test_recurrent_layers_with_first_and_second_gradients(self):
        deep = {"num_layers": 2, "bidirectional": True, "batch_first": True}
        for kind, options in itertools.product([nn.LSTM, nn.GRU], [deep, {"bias": False}]):

            def compute(device, kind=kind, options=options):
                layer, x = kind(4, 4, **options).to(device), torch.randn(3, 3, 4).to(device)
                weights = list(layer.parameters())

                def run():
                    return torch.cat([y.flatten() for y in tree_leaves(layer(x))])

                slopes = with_gradients(run(), weights, create_graph=True)[1]
                return with_gradients(run(), weights), with_gradients(slopes, weights)

            with self.subTest(kind=kind, **options):
                self.follows_the_cpu(compute, **LOOSE)

    def test_group_norm_of_channels_last_images_with_first_and_second_gradients(self):
        def compute(device):
            given = torch.randn(2, 6, 3, 2), torch.randn(6), torch.randn(6)
            x, weight, bias = (t.to(device).requires_grad_() for t in given)
            y = F.group_norm(x.contiguous(memory_format=torch.channels_last), 2, weight, bias)
            loss = y.sin().sum()
            plain = torch.autograd.grad(loss, (x, weight, bias), retain_graph=True)
            (slope,) = torch.autograd.grad(loss, x, create_graph=True)
            return y, plain, torch.autograd.grad(slope.square().sum(), (x, weight, bias))

        self.follows_the_cpu(compute, atol=1e-4, rtol=1e-4)

    def test_packed_sequences(self):
        def compute(device):
            layer = nn.LSTM(4, 4).to(device)
            x = nn.utils.rnn.pack_padded_sequence(torch.randn(3, 3, 4).to(device), [3, 2, 2])
            y = nn.utils.rnn.pad_packed_sequence(layer(x)[0])[0]
            return with_gradients(y, list(layer.parameters()))

        self.follows_the_cpu(compute, **LOOSE)

    def test_fused_attention_with_shared_heads_of_256_and_a_learned_mask(self):
        def compute(device):
            shapes = (2, 4, 5, 256), (2, 2, 7, 256), (2, 2, 7, 256), (1, 4, 5, 7)
            inputs = [torch.randn(shape).to(device).requires_grad_() for shape in shapes]
            with sdpa_kernel(SDPBackend.MATH if device == "cpu" else SDPBackend.OVERRIDEABLE):
                y = F.scaled_dot_product_attention(*inputs, enable_gqa=True)
            return with_gradients(y, inputs)

        self.follows_the_cpu(compute, **LOOSE)

    def test_attention_to_one_key_passes_no_gradient_to_the_scores(self):
        q, k, v = (50 * torch.randn(2, 2, rows, 16) for rows in (5, 1, 1))
        inputs = [x.to("cleat").requires_grad_() for x in (q / 100, k / 100, v)]
        _, dq, dk, _ = with_gradients(F.scaled_dot_product_attention(*inputs), inputs)
        self.assertLess(max(dq.abs().max(), dk.abs().max()).item(), 1e-8)

    def test_attention_under_vmap_and_when_another_fused_kernel_is_asked_for(self):
        def attend(x):
            return F.scaled_dot_product_attention(x, x, x)

        x = torch.randn(3, 1, 2, 4, 8)
        self.follows_the_cpu(lambda device: torch.vmap(attend)(x.to(device)))
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            self.assertIn("Fused", attend(x[0].to("cleat").requires_grad_()).grad_fn.name())

    def test_attention_drops_the_same_shares_in_both_passes(self):
        q = torch.zeros(1, 2, 32, 32, device="cleat")
        v = torch.eye(32).repeat(1, 2, 1, 1).to("cleat").requires_grad_()
        with sdpa_kernel(SDPBackend.OVERRIDEABLE):
            shares = F.scaled_dot_product_attention(q, q, v, dropout_p=0.5)
        self.assertEqual(set(shares.flatten().tolist()), {0, 1 / 16})
        assert_close(torch.autograd.grad(shares, v, v.detach())[0], shares.mT)

    def test_an_encoder_in_evaluation_takes_a_padding_mask(self):
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        encoder, x = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 4, 8)
        padding = torch.tensor([[False] * 4, [False, False, True, True]])

        @torch.no_grad()
        def compute(device):
            y = encoder.to(device)(x.to(device), src_key_padding_mask=padding.to(device))
            return y.cpu()[~padding]

        self.follows_the_cpu(compute, **LOOSE)

    def test_optimizers_on_lists_of_tensors(self):
        fused = [
            (optim.SGD, {"momentum": 0.9, "nesterov": True}),
            (optim.Adam, {"amsgrad": True, "maximize": True}),
            (optim.AdamW, {}),
            (optim.Adagrad, {"lr_decay": 0.1}),
        ]
        others = [(kind, {}) for kind in (optim.RMSprop, optim.Adamax, optim.NAdam, optim.RAdam)]
        cases = [(kind, {**options, "fused": True}) for kind, options in fused]
        cases += [(kind, {**options, "foreach": True}) for kind, options in fused + others]
        for kind, options in cases[::5] if ON_OPENCL else cases:

            def compute(device, kind=kind, options=options):
                starts = [torch.randn(shape) for shape in [(), (0,), (3, 5), (1000,)] * 10]
                weights = [x.to(device).t().requires_grad_() for x in starts]
                optimizer = kind(weights, lr=0.1, weight_decay=0.1, **options)
                for _ in range(3):
                    for weight in weights:
                        weight.grad = torch.empty_like(weight).copy_(torch.randn(weight.shape))
                    nn.utils.clip_grad_norm_(weights, 10, foreach=True)
                    optimizer.step()
                return weights

            with self.subTest(kind=kind, **options):
                self.follows_the_cpu(compute, **LOOSE)

    def test_random_numbers_have_the_distributions_of_the_cpu(self):
        weights = torch.tensor([1.0, 0.0, 2.0, 4.0])
        draws = {
            "uniform": lambda x: x.uniform_(-1, 3),
            "normal": lambda x: x.normal_(1, 2),
            "bernoulli": lambda x: x.bernoulli_(0.3),
            "integers": lambda x: x.random_(-3, 9),
            "exponential": lambda x: x.exponential_(2),
            "cauchy": lambda x: x.cauchy_(1, 2),
            "log-normal": lambda x: x.log_normal_(0, 0.5),
            "geometric": lambda x: x.geometric_(0.3),
            "permutation": lambda x: torch.randperm(10**5, device=x.device)[: len(x)].float(),
            "multinomial": lambda x: weights.to(x).multinomial(len(x), True).float(),
            "two of four": lambda x: weights.to(x).repeat(len(x), 1).multinomial(2)[:, 1].float(),
        }
        for name, draw in draws.items():
            with self.subTest(name):
                ours, theirs = (
                    draw(torch.empty(10_000, device=device)).cpu().sort().values
                    for device in ("cleat", "cpu")
                )
                # Kolmogorov and Smirnov's distance passes this by chance once in a million.
                gaps = torch.searchsorted(ours, ours) - torch.searchsorted(theirs, ours)
                self.assertLess(gaps.abs().max().item() / len(ours), 0.04)
