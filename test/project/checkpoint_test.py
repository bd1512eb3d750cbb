"""A checkpoint belongs to one run, and to the data that it learned from."""

import contextlib
import gzip
import shutil
import subprocess
import unittest

from support import CLEAT, SOURCE, JobTest, idx, npy, safetensors

JOB = """data { train_inputs: "x" train_labels: "y" test_inputs: "test_x" test_labels: "test_y" }
layers { flatten {} } layers { linear { outputs: 2 } } device { cpu { threads: 1 } }"""
TEXT = """data { text: "book" context: 4 }
layers { embedding { count: 256 width: 4 } } layers { tied_logits {} }
device { cpu { threads: 1 } }"""
SHAPE = 40, 10, 10, 10  # More values than are read at once.
INPUTS = [i * i % 11 for i in range(40_000)]
LABELS = [0, 1] * 20


class CheckpointTest(JobTest):
    def setUp(self):
        super().setUp()
        for prefix in "", "test_":
            (self.folder / f"{prefix}x").write_bytes(npy(SHAPE, "|u1", INPUTS))
            (self.folder / f"{prefix}y").write_bytes(npy((40,), "<i8", LABELS))
        self.checkpoint = self.folder / "run" / "checkpoint"
        self.resuming = "--checkpoint", self.checkpoint, "--resume"

    def resume(self, text, epoch):
        printed = self.train(self.job(text), *self.resuming, "--epochs", epoch)
        self.assertEqual([row.get("epoch") for row in printed], [epoch, None])

    def refuse(self, text, cause):
        before = self.checkpoint.read_bytes()
        flags = *self.resuming, "--epochs", 99
        self.fail_with(2, [self.checkpoint, cause], "train", self.job(text), *flags)
        self.assertEqual(self.checkpoint.read_bytes(), before)

    def test_a_change_anywhere_in_the_data_is_refused(self):
        self.resume(JOB, 1)
        swapped = INPUTS[1000:2000] + INPUTS[:1000] + INPUTS[2000:]
        for name, contents, cause in [
            ("x", npy(SHAPE, "|u1", [*INPUTS[:-1], 99]), "other training data"),
            ("x", npy(SHAPE, "<f8", [1e-300, *INPUTS[1:]]), "other training data"),
            ("x", npy(SHAPE, "|u1", swapped), "other training data"),
            ("y", npy((40,), "<i8", [*LABELS[:-1], 0]), "other training data"),
            ("test_x", npy(SHAPE, "|u1", [*INPUTS[:-1], 99]), "other data for its test"),
            ("test_y", npy((40,), "<i8", [*LABELS[:-1], 0]), "other data for its test"),
        ]:
            (self.folder / "changed").write_bytes(contents)
            self.refuse(JOB.replace(f'"{name}"', '"changed" stream: true'), cause)

    def test_settings_that_change_the_samples_are_refused(self):
        self.resume(JOB, 1)
        for setting in "divide_by: 2", "mean: 0.5", "deviation: 3", "channels_last: true":
            self.refuse(JOB.replace("data {", "data { " + setting), setting.split(":")[0])
        self.resume(JOB.replace("data {", f"data {{ divide_by: 1 mean: {[0] * 10}"), 2)

    def test_the_same_values_resume_from_any_place_and_format(self):
        self.resume(JOB, 1)
        forms = [
            gzip.compress(idx(SHAPE, INPUTS)),
            npy(SHAPE, "<f8", [value or -0.0 for value in INPUTS]),
            safetensors({"images": (SHAPE, INPUTS)}),
        ]
        (self.folder / "y").write_bytes(npy((40, 1), "<f4", LABELS))
        for epoch, contents in enumerate(forms, 2):
            (self.data / "moved").write_bytes(contents)
            self.resume(JOB.replace('"x"', '"data/moved" stream: true'), epoch)

    def test_a_test_set_may_come_and_go_but_not_change(self):
        untested = JOB.replace('test_inputs: "test_x" test_labels: "test_y"', "")
        for epoch, text in enumerate([untested, JOB, untested], 1):
            self.resume(text, epoch)
        (self.folder / "test_y").write_bytes(npy((40,), "<i8", [0] * 40))
        self.refuse(JOB, "other data for its test")

    def test_text_is_compared_as_its_tokens(self):
        book, text = self.folder / "book", b"the quick brown fox\n" * 20
        book.write_bytes(text)
        self.resume(TEXT, 1)
        book.write_bytes(text.replace(b"\n", b"\r\n"))
        self.resume(TEXT, 2)
        book.write_bytes(npy((400,), "<i8", list(text)))
        self.resume(TEXT.replace("text:", "tokens:", 1), 3)
        for place, cause in (0, "training data"), (359, "training data"), (399, "validation"):
            book.write_bytes(text[:place] + b"?" + text[place + 1 :])
            self.refuse(TEXT, cause)

    def test_a_checkpoint_without_digests_resumes_and_gains_them(self):
        folder = shutil.copytree(SOURCE / "test/releases/0.1.0", self.folder / "release")
        job, labels = folder / "job.textproto", folder / "labels.idx"
        self.assertEqual(self.train(job, "--resume")[0]["epoch"], 2)
        contents = labels.read_bytes()
        labels.write_bytes(contents[:-1] + bytes([(contents[-1] + 1) % 3]))
        self.fail_with(2, ["other training data"], "train", job, "--resume", "--epochs", 3)

    @contextlib.contextmanager
    def running(self, *flags):
        command = [CLEAT, "train", self.job(JOB), "--json", "--epochs", "1000000", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            try:
                self.assertTrue(process.stdout.readline())
                yield
            finally:
                process.kill()

    def test_a_run_keeps_others_off_its_checkpoint_until_it_ends_or_is_killed(self):
        (latest := self.folder / "latest").symlink_to("run/checkpoint")
        (self.folder / "alias").symlink_to("run")
        job, metrics = self.job(JOB), self.folder / "metrics"
        with self.running("--checkpoint", latest, "--metrics", metrics):
            for path in self.checkpoint, latest, self.folder / "data/../alias/./checkpoint":
                flags = "--checkpoint", path, "--resume", "--metrics", metrics
                self.fail_with(2, ["in use by another run"], "train", job, *flags)
            for flag in "--checkpoint", "--save", "--metrics":
                self.fail_with(2, ["in use by another run"], "train", job, flag, self.checkpoint)
            self.assertTrue(metrics.read_text().startswith('{"epoch":1,'))
            self.train(job, "--checkpoint", self.checkpoint.with_name("other"))
        self.assertTrue(latest.is_symlink())
        self.train(job, *self.resuming)
        # A kill in the moment between naming a draft and moving it into place leaves the draft.
        paths = [path for path in self.checkpoint.parent.iterdir() if path.suffix != ".tmp"]
        self.assertEqual(sorted(path.name for path in paths), ["checkpoint", "other"])


if __name__ == "__main__":
    unittest.main()
