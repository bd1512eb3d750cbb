"""Jobs that learn text or tokens."""

import gzip
import json
import math
import random
import struct
import unittest

from support import CLEAT, SOURCE, JobTest, rows

JOB = """data { text: "text.txt" context: 16 }
layers { embedding { width: 32 } }
layers { positions {} }
layers { residual { layers { rms_norm {} } layers { attention { heads: 2 key_heads: 1 } } } }
layers { residual { layers { layer_norm {} } layers { linear { outputs: 32 } } } }
layers { gelu_tanh {} } layers { tied_logits {} }
optimizer { learning_rate: 0.01 schedule: COSINE clip_norm: 1 }
batch_size: 16 epochs: 4
device { cpu {} seed: 1 }
"""
# Only the first letter of a word is a surprise, and "a" and "o" do not say what follows them.
WORDS = "anchor\n", "boat\n", "mooring\n", "sail\n"


def npy(kind, values):
    header = f"{{'descr': '<{kind}', 'fortran_order': False, 'shape': ({len(values)},)}}\n"
    code = {"u2": "H", "i8": "q"}[kind]
    start = b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode()
    return start + struct.pack(f"<{len(values)}{code}", *values)


class LanguageTest(JobTest):
    def setUp(self):
        super().setUp()
        self.text = "".join(random.Random(0).choices(WORDS, k=3000))
        (self.folder / "text.txt").write_text(self.text)

    def test_a_decoder_learns_a_text_on_every_device_and_continues_it(self):
        weights, prompt = self.folder / "weights.safetensors", self.folder / "prompt.txt"
        for device, precision in ("opencl", "bf16"), ("cpu", "f32"):
            flags = "--device", device, "--precision", precision
            last = self.train(self.job(JOB), "--save", weights, *flags)[-1]
            self.assertNotIn("test_accuracy", last)
            # Lower than the choice of words allows would mean that it sees ahead.
            self.assertGreater(last["validation_loss"], math.log(4) / 6.25 - 0.01)
            self.assertLess(last["validation_loss"], 0.4)
        prompt.write_text("sail\nboat\nanchor\nsail\nmo")
        command = CLEAT, "predict", self.job(JOB), "--weights", weights, "--input", prompt
        printed = self.succeed(*command, "--length", 6, "--temperature", 0)
        self.assertEqual(printed, "sail\nboat\nanchor\nsail\nmooring\n\n")
        typed = [*command[:-2], "--prompt", prompt.read_text(), "--length", 6, "--temperature"]
        self.assertEqual(self.succeed(*typed, 0), printed)
        self.fail_with(2, ["--temperature must be"], *typed[1:], "nan")
        drawn = bytes(row["token"] for row in rows(self.succeed(*command, "--json")))
        self.assertEqual(len(drawn), 200)
        self.assertLessEqual(set(WORDS), set(drawn.decode().splitlines(keepends=True)))

    def test_every_form_of_the_same_tokens_trains_alike(self):
        plain, windows = self.text.encode(), self.text.replace("\n", "\r\n")
        raw = struct.pack(f"<{len(plain)}H", *plain)
        losses = []
        for contents, fields in (
            (plain, 'text: "given"'),
            (plain, 'text: "given" stream: true'),
            (gzip.compress(plain), 'text: "given"'),
            (windows.encode("utf-8-sig"), 'text: "given"'),
            (windows.encode("utf-16"), 'text: "given"'),
            (("\ufeff" + windows).encode("utf-32-be"), 'text: "given"'),
            (npy("u2", plain), 'tokens: "given"'),
            (npy("i8", plain), 'tokens: "given" stream: true'),
            (raw, 'tokens: "given" token_bytes: 2 stream: true'),
        ):
            (self.folder / "given").write_bytes(contents)
            job = JOB.replace('text: "text.txt"', fields).replace("width", "count: 256 width")
            last = self.train(self.job(job), "--epochs", 1)[-1]
            losses.append((last["loss"], last["validation_loss"]))
        self.assertEqual(losses, losses[:1] * len(losses))

    def test_validation_is_the_end_of_the_file_or_another(self):
        (self.folder / "other.txt.gz").write_bytes(gzip.compress(b"0123456789" * 9))
        metrics = self.folder / "metrics.jsonl"
        job = self.job(JOB.replace("context", 'validation: "other.txt" context'))
        self.assertGreater(self.train(job, "--metrics", metrics)[-1]["validation_loss"], 4)
        last = json.loads(metrics.read_text().splitlines()[-1])
        self.assertEqual(last["step"], 4 * math.ceil((len(self.text) - 1) // 16 / 16))
        self.assertIn("validation_loss", last)
        job = self.job(JOB.replace("context", "validation_fraction: 0 context"))
        self.assertNotIn("validation_loss", self.train(job, "--epochs", 1)[-1])

    def test_a_mistake_gives_its_cause(self):
        (self.folder / "odd.bin").write_bytes(bytes(range(1, 102)))
        (self.folder / "empty.txt").touch()
        (self.folder / "photo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" * 99)
        for old, new, cause in (
            (" context: 16", "", "job.textproto:1:"),
            ("context: 16", "context: 5000", "tokens for validation"),
            ("text.txt", "empty.txt", "is empty"),
            ("text.txt", "photo.png", "is not text"),
            ('text: "text.txt"', 'tokens: "odd.bin"', "token_bytes"),
            ('text: "text.txt"', 'tokens: "odd.bin" token_bytes: 2', "not whole integers"),
            ("width", "count: 100 width", "but the model has 100 tokens"),
            ("layers { embedding { width: 32 } }", "", "must be an embedding"),
            ("positions {}", "positions { count: 8 }", "job.textproto:3:"),
            ("heads: 2", "heads: 5", "must divide the width"),
            ("heads: 2", "heads: 2 causal: false", "the very token"),
            ("width: 32", "width: 260", "at most 128 elements"),
            ("context: 16", "context: 16 divide_by: 255", "remove divide_by"),
            ("tied_logits {}", "tied_logits {} frozen: true", "freeze the embedding"),
            ("layers { tied_logits {} }", "", "the last layer gives 32 logits"),
            ("tied_logits", "flatten", "logits for each position"),
        ):
            with self.subTest(new):
                self.fail_with(2, [cause], "train", self.job(JOB.replace(old, new)))

    def test_the_example_learns(self):
        last = self.train(SOURCE / "examples/jobs/decoder.textproto", "--epochs", 1)[-1]
        self.assertLess(last["validation_loss"], 3)


if __name__ == "__main__":
    unittest.main()
