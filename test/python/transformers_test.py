"""Norms, attention and GPT-2, against PyTorch."""

import itertools
import json
import runpy
import subprocess
import sys
import unittest

import numpy as np

import cleat
from cleat import nn, optim
from cleat.nn import functional as F
from harness import SOURCE, Test, needs_torch, on_every_device, on_opencl, random, torch

EXAMPLE = SOURCE / "examples/python/finetune_gpt2.py"
TEXT = SOURCE / "LICENSE"


def relative_error(ours, theirs):
    expected = theirs.detach().numpy()
    return np.abs(ours.detach().float().numpy() - expected).max() / np.abs(expected).max()


@needs_torch
class LayersTest(Test):
    def check(self, device, call, *arrays, make=None):
        """`call` takes a library's functions, or the layer that `make` gives, and tensors."""
        ours = [cleat.asarray(x, device=device, requires_grad=x.dtype != bool) for x in arrays]
        theirs = [torch.tensor(x, requires_grad=x.dtype != bool) for x in arrays]
        own, other = F, torch.nn.functional
        if make:
            own, other = make(nn).to(device), make(torch.nn)
            for parameter in other.parameters():
                parameter.data.add_(torch.randn_like(parameter), alpha=0.1)
            own.load_state_dict(other.state_dict())
        result, expected = call(own, *ours), call(other, *theirs)
        self.same(result.detach(), expected, 2e-5)
        slopes = random(*expected.shape, seed=7)
        result.backward(cleat.asarray(slopes, device=device))
        expected.backward(torch.tensor(slopes))
        if make:
            ours, theirs = [*ours, *own.parameters()], [*theirs, *other.parameters()]
        for x, y in zip(ours, theirs, strict=True):
            if y.grad is not None:
                self.assertLess(relative_error(x.grad, y.grad), 2e-5)

    @on_every_device
    def test_norms(self, device):
        for make in (
            lambda nn: nn.LayerNorm(12),
            lambda nn: nn.LayerNorm((5, 12), 1e-2, bias=False),
            lambda nn: nn.LayerNorm([12], elementwise_affine=False),
            lambda nn: nn.RMSNorm(12),
        ):
            self.check(device, lambda layer, x: layer(x), random(3, 5, 12), make=make)

    @on_every_device
    def test_attention(self, device):
        seen = random(2, 1, 1, 9) > -1
        for (leading, key_leading), options in itertools.product(
            [((), ()), ((3,), (3,)), ((2, 4), (2, 2)), ((2, 4), (1, 1)), ((2, 2, 3), (2, 2, 3))],
            [{}, {"is_causal": True, "scale": 0.1}],
        ):
            options = {**options, "enable_gqa": len(leading) > 1}
            self.check(
                device,
                lambda f, *x, options=options: f.scaled_dot_product_attention(*x, **options),
                random(*leading, 6, 8),
                *(random(*key_leading, 9, 8, seed=seed) for seed in (1, 2)),
            )
        operands = random(2, 4, 6, 8), random(2, 4, 9, 8), random(2, 4, 9, 8, seed=1)
        self.check(device, lambda f, *x: f.scaled_dot_product_attention(*x), *operands, seen)

    @on_every_device
    def test_multihead_attention(self, device):
        padding, hidden = np.arange(7) >= np.array([[7], [4]]), np.triu(np.ones((7, 7), bool), 1)
        self.check(
            device,
            lambda layer, x, padding, mask: layer(x, x, x, padding, False, mask)[0],
            *(random(2, 7, 16), padding, hidden),
            make=lambda nn: nn.MultiheadAttention(16, 2, batch_first=True),
        )
        self.check(
            device,
            lambda layer, x, memory: layer(x, memory, memory, need_weights=False)[0],
            *(random(5, 2, 16), random(7, 2, 16)),
            make=lambda nn: nn.MultiheadAttention(16, 2, bias=False),
        )

    @on_every_device
    def test_a_dictionary_of_layers_and_what_decoders_call(self, device):
        def call(layers, x):
            first, second = layers.inner(layers["norm"](x)).unbind(-1)
            return first * (second**2 + len(layers)).rsqrt().double().type_as(x)

        def make(nn):
            return nn.ModuleDict(dict(norm=nn.LayerNorm(12), inner=nn.Linear(12, 2)))

        self.check(device, call, random(3, 12), make=make)
        self.assertEqual(list(make(nn)), ["norm", "inner"])

    @on_every_device
    def test_tied_weights_get_both_gradients(self, device):
        def tied(f, table):
            tokens = [[1, 4, 1], [0, 1, 4]]
            rows = cleat.asarray(tokens, device=device) if f is F else torch.tensor(tokens)
            return f.linear(f.embedding(rows, table) + table[:3], table)

        self.check(device, tied, random(5, 32) / 3)


class MistakesTest(Test):
    def test_each_is_named(self):
        x, attend = cleat.zeros((1, 2, 3, 8)), F.scaled_dot_product_attention
        wide, mask = cleat.zeros((1, 1, 1, 257)), cleat.zeros((3, 3), requires_grad=True)
        rows, layer = x[0], nn.MultiheadAttention(8, 2, batch_first=True)

        def masked(**masks):
            return lambda: layer(rows, rows, rows, **masks)

        for error, words, call in (
            (ValueError, r"\(4, 3, 3\), got", masked(attn_mask=cleat.zeros((2, 6, 3)))),
            (ValueError, "got int64", masked(key_padding_mask=rows[..., 0].long())),
            (cleat.Unsupported, "dropout", lambda: nn.MultiheadAttention(8, 2, 0.1)),
            (ValueError, r"end in the shape \(7,\)", lambda: F.layer_norm(x, 7)),
            (ValueError, "epsilon", lambda: F.rms_norm(x, 8, eps=-1)),
            (ValueError, "one floating-point type", lambda: attend(x, x.double(), x)),
            (ValueError, "keys, size", lambda: attend(x, x, x[..., :4])),
            (ValueError, "enable_gqa", lambda: attend(cleat.zeros((1, 4, 3, 8)), x, x)),
            (ValueError, "bools or floats", lambda: attend(x, x, x, mask.long())),
            (ValueError, "broadcast", lambda: attend(x, x, x, cleat.zeros((2, 5)))),
            (cleat.Unsupported, "no gradient", lambda: attend(x, x, x, mask)),
            (cleat.Unsupported, "at most 256", lambda: attend(wide, wide, wide)),
            (cleat.Unsupported, "dropout", lambda: attend(x, x, x, dropout_p=0.1)),
        ):
            with self.subTest(words), self.assertRaisesRegex(error, words):
                call()

    @on_every_device
    def test_empty_operands_give_zeros(self, device):
        q = cleat.ones((2, 1, 3, 8), device=device, requires_grad=True)
        y = F.scaled_dot_product_attention(q, q[:, :, :0], q[:, :, :0])
        (y.sum() + F.layer_norm(q[:0], 8).sum()).backward()
        self.same(y.detach(), np.zeros(q.shape, np.float32))
        self.same(q.grad, np.zeros(q.shape, np.float32))


class SamplingTest(Test):
    CONFIG = dict(n_embd=64, n_head=2, n_layer=2, n_positions=100, vocab_size=90)

    @on_every_device
    def test_the_cache_changes_no_token(self, device):
        example = runpy.run_path(str(EXAMPLE))
        self.addCleanup(cleat.set_default_device, cleat.get_default_device())
        cleat.set_default_device(device)
        cleat.manual_seed(1)
        model = example["Gpt2"](self.CONFIG | {"layer_norm_epsilon": 1e-5})
        nn.init.normal_(model.wte.weight, std=0.1)
        tokens = list(range(40))
        tokens += example["sample"](model, list(tokens), 99, top=1)
        self.assertEqual(len(tokens), 100)
        self.assertGreater(len(set(tokens[40:])), 10)
        self.assertEqual(model(cleat.asarray([tokens]))[0, 39:-1].argmax(1).tolist(), tokens[40:])

    @on_opencl
    def test_a_growing_prompt_compiles_nothing_new(self, device):
        code = """
            import json, os, runpy, sys, cleat
            example, spec, config, cache = sys.argv[1:]
            cleat.set_default_device(spec)
            example = runpy.run_path(example)
            model = example["Gpt2"](json.loads(config))
            counts = []
            for length, more in (1, 1), (2, 3), (31, 3), (33, 40), (96, 4):
                list(example["sample"](model, [1] * length, more))
                counts.append(len(os.listdir(cache)))
            print(json.dumps(counts))
        """
        cache, config = self.folder(), json.dumps(self.CONFIG | {"layer_norm_epsilon": 1e-5})
        spec = f"opencl {{ name: {json.dumps(device.info().name)} program_cache: '{cache}' }}"
        spec += " deferral: OFF"  # Nothing waits for the fused kernels that deferral adds.
        counts = json.loads(self.script(code, EXAMPLE, spec, config, cache))
        self.assertGreater(counts[0], 5)
        self.assertEqual(counts, counts[:1] * 5)


@needs_torch
class Gpt2Test(Test):
    @classmethod
    def setUpClass(cls):
        cls.example = runpy.run_path(str(EXAMPLE))
        try:
            cls.first = cls.example["download"]("openai-community/gpt2")
        except Exception as error:
            raise unittest.SkipTest(f"GPT-2, an optional download, is missing: {error}") from None
        tokenizer = cls.example["Tokenizer"].from_file(str(cls.first / "tokenizer.json"))
        words = " ".join(TEXT.read_text().split())
        cls.batches = np.array(tokenizer.encode(words).ids[:320]).reshape(10, 2, 16)

    def reference(self, folder):
        from transformers import AutoModelForCausalLM, logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        model, loading = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
        self.assertFalse(loading["missing_keys"])
        return model.eval()

    def losses(self, model, optimizer, loss_of):
        found = []
        for batch in self.batches:
            optimizer.zero_grad()
            loss = loss_of(batch)
            loss.backward()
            optimizer.step()
            found.append(loss.item())
        return found

    def test_logits_and_ten_steps_are_pytorchs(self):
        reference, tokens = self.reference(self.first), self.batches[:5].reshape(2, -1)
        with torch.no_grad():
            logits = reference(torch.tensor(tokens)).logits
        expected = self.losses(
            reference,
            torch.optim.AdamW(reference.parameters(), 1e-4),
            lambda batch: reference(torch.tensor(batch), labels=torch.tensor(batch)).loss,
        )

        @on_every_device
        def check(self, device):
            model = self.example["load"](self.first).to(device)
            self.assertLess(
                relative_error(model(cleat.asarray(tokens, device=device)), logits), 1e-4
            )
            found = self.losses(
                model,
                optim.AdamW(model.parameters(), 1e-4),
                lambda batch: model.loss(cleat.asarray(batch, device=device)),
            )
            np.testing.assert_allclose(found, expected, 0, 1e-3)

        check(self)

    def test_the_example_tunes_weights_that_transformers_loads(self):
        folder = self.folder()
        (folder / "text.txt").write_text("The cleat holds the rope.\r\n" * 20, "utf-16")
        flags = "--device cpu --steps 6 --context 24 --learning-rate 2e-4 --length 12".split()
        command = [sys.executable, EXAMPLE, folder / "text.txt", "--output", folder / "tuned"]
        printed = subprocess.check_output([*command, *flags, "--prompt", "The cle"], text=True)
        self.assertIn("The cleat holds the rope.\nThe cleat", printed)

        tokens = self.batches[0]
        expected = self.reference(folder / "tuned")(torch.tensor(tokens)).logits
        tuned = self.example["load"](folder / "tuned")
        self.assertLess(relative_error(tuned(cleat.asarray(tokens)), expected), 1e-4)
