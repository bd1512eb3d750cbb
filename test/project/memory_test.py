"""What cannot fit is refused before it has filled the memory."""

import gzip
import os
import resource
import subprocess
import unittest

from support import CLEAT, JobTest, limited, npy

MIB = 1 << 20
DATA = 'data { train_inputs: "x" train_labels: "y" } '
DEVICE = ' device { cpu { threads: 1 } memory_limit: "1 GiB" }'
HEAD = " layers { flatten {} } layers { linear { outputs: 2 } }"


class MemoryTest(JobTest):
    def setUp(self):
        super().setUp()
        (self.folder / "x").write_bytes(npy((4, 2, 2), "|u1", [0] * 16))
        (self.folder / "y").write_bytes(npy((4,), "|u1", [0] * 4))

    def refuse_early(self, cause, *arguments):
        with subprocess.Popen(
            [CLEAT, *arguments],
            stderr=subprocess.PIPE,
            text=True,
            env={"OPENBLAS_NUM_THREADS": "1"},
            preexec_fn=limited(resource.RLIMIT_DATA, 640 * MIB),
        ) as process:
            message = process.stderr.read()
            _, ending, usage = os.wait4(process.pid, 0)
        self.assertIn(os.waitstatus_to_exitcode(ending), (1, 2), message)
        self.assertRegex(message, cause)
        self.assertLess(usage.ru_maxrss * 1024, 256 * MIB, message)

    def test_layers_over_the_limit(self):
        flat = "layers { flatten {} } "
        for layers, cause in [
            (flat + "layers { linear { outputs: 2048 } repeat: 1024 }", "take 63.97 GiB"),
            # Its weights alone would fit.
            (flat + "layers { linear { outputs: 2048 } repeat: 20 }", "optimizer's state"),
            ("layers { conv { outputs: 30 size: 2000 padding: 1000 } }", "limit is 1 GiB"),
            ("layers { embedding { count: 100000000 width: 2 } }", "200000018 weights"),
        ]:
            self.refuse_early(cause, "train", self.job(DATA + layers + HEAD + DEVICE))
        job = self.job(DATA + flat + "layers { linear { outputs: 2048 } repeat: 99 }" + DEVICE)
        flags = "--weights", self.folder / "unread", "--input", self.folder / "x"
        self.refuse_early("limit is 1 GiB", "predict", job, *flags)

    def test_a_mistake_after_large_layers_is_found_before_they_are_made(self):
        large = "layers { conv { outputs: 2048 size: 1 } repeat: 30 } "
        for layer, cause in [
            ("conv { outputs: 1 size: 15000 padding: 15000 }", r"2\^24 taps"),
            ("conv_transpose { outputs: 1 size: 15000 }", r"2\^24 taps"),
            ("conv { outputs: 1 size: 300 }", "does not fit"),
        ]:
            job = self.job(f"{DATA} {large} layers {{ {layer} }} {HEAD} {DEVICE}")
            self.refuse_early(cause, "train", job)

    def test_layers_that_fit_are_not_refused(self):
        layers = "layers { flatten {} } layers { linear { outputs: 1024 } repeat: 5 }"
        text = DATA + layers + HEAD + DEVICE.replace("1 GiB", "60 MiB")
        self.refuse_early("limit is 60 MiB", "train", self.job(text))
        self.assertEqual(self.train(self.job(text + " optimizer { sgd {} }"))[-1]["epochs"], 1)

    def test_a_gzipped_file_that_cannot_be_held(self):
        members = gzip.compress(b"a" * 16 * MIB) * 41
        (self.folder / "book.gz").write_bytes(members)
        (self.folder / "x").write_bytes(gzip.compress(npy((4, 164 * MIB), "|u1", [])) + members)
        language = """data { text: "book.gz" context: 8 }
            layers { embedding { width: 4 } } layers { tied_logits {} }"""
        for text, name in (language, "book.gz"), (DATA + HEAD, "x"):
            self.refuse_early(f"/{name}: .*unzip it first", "train", self.job(text + DEVICE))

    def test_a_column_major_file_that_cannot_be_held(self):
        size = 1 << 40
        with (self.folder / "x").open("wb") as sparse:
            sparse.truncate(sparse.write(npy((4, size // 4), "|u1", [], by_columns=True)) + size)
        self.refuse_early("column-major", "train", self.job(DATA + HEAD + DEVICE))


if __name__ == "__main__":
    unittest.main()
