"""`cleat train` and `cleat predict` on a user's own data."""

import json
import math
import os
import random
import resource
import signal
import struct
import subprocess
import time
import unittest
from xml.etree import ElementTree

from support import CLEAT, JOB, SOURCE, JobTest, limited, npy, rows, run, tensors

IMAGES = """data { train_inputs: "x.npy" train_labels: "y.npy" test_inputs: "x.npy"
  test_labels: "y.npy" channels_last: true divide_by: 255 mean: [0.5, 0.4, 0.3] deviation: 0.25 }
layers { name: "stem" conv { outputs: 8 size: 3 padding: 1 } }
layers { name: "body" repeat: 2 residual {
  layers { conv { outputs: 8 size: [3, 1] padding: [1, 0] groups: 8 } } layers { batch_norm {} } } }
layers { max_pool { size: 2 } } layers { flatten {} } layers { dropout { probability: 0.1 } }
layers { name: "head" linear { outputs: 3 } }
optimizer { learning_rate: 0.01 schedule: COSINE warmup_steps: 3 clip_norm: 1 accumulate: 2 }
batch_size: 8 epochs: 6 device { cpu {} seed: 1 }
"""


class TrainTest(JobTest):
    def setUp(self):
        super().setUp()
        noise = random.Random(1)
        self.labels = [noise.randrange(3) for _ in range(75)]
        # An image's class is its brightest channel.
        self.pixels = [
            noise.randrange(100) + 150 * (i % 3 == label)
            for label in self.labels
            for i in range(4 * 6 * 3)
        ]
        self.inputs = self.folder / "x.npy"
        self.inputs.write_bytes(npy((75, 4, 6, 3), "|u1", self.pixels))
        (self.folder / "y.npy").write_bytes(npy((75,), "<i8", self.labels))
        self.checkpoint = self.folder / "run" / "checkpoint.safetensors"
        self.weights = self.folder / "weights.safetensors"

    def trained(self, text, *flags):
        self.train(self.job(text), "--save", self.weights, *flags)
        return tensors(self.weights)

    def predict(self, job, weights, *flags):
        flags = ["--weights", weights, "--input", self.inputs, "--json", *flags]
        return rows(self.succeed(CLEAT, "predict", job, *flags))

    def test_a_checkpoint_from_one_backend_resumes_and_predicts_on_the_other(self):
        job, saving = self.job(IMAGES), ["--checkpoint", self.checkpoint, "--resume"]
        self.train(job, *saving, "--epochs", 3)
        resumed = self.train(job, *saving, "--device", "opencl")
        self.assertEqual([row["epoch"] for row in resumed[:-1]], [4, 5, 6])
        self.assertEqual(resumed[-1]["test_accuracy"], 1)
        for flags in [], ["--precision", "bf16"], ["--device", "opencl"]:
            guesses = self.predict(job, self.checkpoint, *flags)
            self.assertEqual([row["label"] for row in guesses], self.labels)
            self.assertGreater(min(row["probability"] for row in guesses), 0.5)
        self.assertEqual(self.predict(job, self.checkpoint, "--output", self.folder / "out"), [])
        self.assertIn(b"'shape': (75, 3)", (self.folder / "out").read_bytes())
        self.inputs.write_bytes(npy((1, 6, 6, 3), "|u1", self.pixels[:108]))
        flags = ["--weights", self.checkpoint, "--input", self.inputs]
        self.fail_with(2, ["[6, 6, 3]", '"head.weight" must have'], "predict", job, *flags)

    def test_a_run_that_is_stopped_or_killed_ends_with_the_same_bits(self):
        text = IMAGES.replace("epochs: 6", "epochs: 150") + "checkpoint { every_steps: 2 }"
        metrics = self.folder / "metrics"
        for precision in "f32", "bf16":
            whole = self.trained(text, "--precision", precision, "--metrics", metrics)
            steps = [row["step"] for row in rows(metrics.read_text())]
            flags = ["--precision", precision, "--checkpoint", self.checkpoint, "--resume"]
            flags += ["--metrics", metrics]
            for stop in signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL:
                command = [CLEAT, "train", self.job(text), *flags]
                with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=-1) as process:
                    for _ in range(3):
                        process.stdout.readline()
                    time.sleep(0.002)
                    process.send_signal(stop)
                    message = process.communicate()[1].decode()
                self.assertEqual(process.returncode, -9 if stop == 9 else 128 + stop, message)
                self.assertEqual("--resume goes on" in message, stop != 9, message)
            self.assertEqual(self.trained(text, *flags), whole)
            self.assertEqual([row["step"] for row in rows(metrics.read_text())], steps)
            self.checkpoint.unlink()

    def test_a_checkpoint_is_never_lost_or_misread(self):
        job, saving = self.job(IMAGES), ["--checkpoint", self.checkpoint]
        self.train(job, *saving, "--epochs", 1)
        whole = self.checkpoint.read_bytes()
        self.fail_with(2, ["exists", "--resume"], "train", job, *saving)
        self.fail_with(2, ["--checkpoint"], "train", job, "--resume")
        command = [CLEAT, "train", job, *saving, "--resume"]
        self.fail_with(2, ["two outputs"], *command[1:], "--metrics", self.checkpoint)
        full = limited(resource.RLIMIT_FSIZE, len(whole) // 2)
        result = subprocess.run(command, capture_output=True, text=True, preexec_fn=full)
        self.assertEqual(result.returncode, 1)
        self.assertIn(f"cannot write {self.checkpoint}: File too large", result.stderr)
        for old, new, status, cause in [
            ("batch_size: 8", "batch_size: 9", 2, "batches of 8"),
            ("outputs: 3", "outputs: 4", 2, "other layers"),
            ("optimizer {", "optimizer { sgd {}", 2, "another kind of optimizer"),
            ("optimizer {", "optimizer { adamw {}", 2, "with adam, and this has adamw"),
            ("max_pool", "average_pool", 2, "other layers"),
            ("rate: 0.01", "rate: 1e38", 1, "the loss became NaN at step 7;"),
        ]:
            self.job(IMAGES.replace(old, new))
            self.fail_with(status, [cause], *command[1:])
        self.assertEqual(self.checkpoint.read_bytes(), whole)
        self.assertEqual(list(self.checkpoint.parent.iterdir()), [self.checkpoint])
        for damaged, cause in (whole[:-9], "cut short"), (whole[:-1] + b"?", "damaged"):
            self.checkpoint.write_bytes(damaged)
            self.fail_with(2, [self.checkpoint, cause], *command[1:])

    def test_a_report_that_cannot_be_written_does_not_cost_the_weights(self):
        job, report = self.job(), self.folder / "report"
        self.train(job, "--save", self.weights)
        whole = self.weights.read_bytes()
        for flag in "--profile", "--plot", "--metrics":
            self.weights.unlink()
            report.write_text("old")
            result = subprocess.run(
                [CLEAT, "train", job, "--save", self.weights, flag, report.name],
                capture_output=True,
                text=True,
                cwd=self.folder,
                preexec_fn=limited(resource.RLIMIT_FSIZE, len(whole)),
            )
            self.assertEqual(result.returncode, 1, flag)
            self.assertTrue(result.stderr.endswith("cannot write report: File too large\n"), result)
            self.assertEqual(self.weights.read_bytes(), whole)
            self.assertEqual(report.read_text() == "old", flag != "--metrics")

    def test_a_folder_is_no_output(self):
        job = self.job()
        for path in self.folder, f"{self.folder}/new/":
            for flag in "--save", "--checkpoint", "--plot", "--profile":
                self.fail_with(2, [f"cannot write {path}"], "train", job, flag, path)
            flags = "--weights", self.weights, "--input", self.inputs, "--output", path
            self.fail_with(2, [f"cannot write {path}"], "predict", job, *flags)

    def test_a_name_that_is_too_long_is_refused_before_training(self):
        job = self.job()
        longest = "a" * os.pathconf(self.folder, "PC_NAME_MAX")
        for folder in self.folder, self.folder / "new":
            self.fail_with(2, ["too long"], "train", job, "--save", folder / f"{longest}a")
        self.succeed(CLEAT, "train", job, "--save", self.folder / longest)
        self.assertGreater((self.folder / longest).stat().st_size, 0)

    def test_no_output_replaces_an_input(self):
        job = self.job(IMAGES)
        self.trained(IMAGES, "--epochs", 1)
        (link := self.folder / "link").symlink_to(self.inputs)
        before = {path: path.read_bytes() for path in (job, self.weights, self.inputs, link)}
        for path in before:
            for flag in "--save", "--metrics", "--plot", "--profile":
                flags = "--weights", self.weights, flag, path
                self.fail_with(2, [f"{path} is an input"], "train", job, *flags)
            flags = "--weights", self.weights, "--input", self.inputs, "--output", path
            self.fail_with(2, [f"{path} is an input"], "predict", job, *flags)
        self.assertEqual({path: path.read_bytes() for path in before}, before)

    def test_tokens_that_the_embedding_lacks_name_their_sample(self):
        job = self.job("""data { train_inputs: "x.npy" train_labels: "y.npy" } device { cpu {} }
            layers { block { layers { embedding { count: 10 width: 4 } } layers { flatten {} } } }
            layers { linear { outputs: 3 } }""")
        self.inputs.write_bytes(npy((75, 2), "<f4", [9] * 150))
        self.train(job, "--save", self.weights)
        for stray in 10, -1, 2.5:
            self.inputs.write_bytes(npy((75, 2), "<f4", [9] * 149 + [stray]))
            cause = [f"sample 74 has the token {stray},"]
            self.fail_with(2, cause, "train", job)
            flags = "--weights", self.weights, "--input", self.inputs
            self.fail_with(2, cause, "predict", job, *flags)

    def test_data_trains_alike_however_it_is_stored_or_read(self):
        expected = self.trained(IMAGES)
        self.assertEqual(self.trained(IMAGES.replace("data {", "data { stream: true")), expected)
        (self.folder / "y.npy").write_bytes(npy((75, 1), "<f8", self.labels))
        self.assertEqual(self.trained(IMAGES), expected)
        size = len(self.pixels)
        header = {
            "x": {"dtype": "U8", "shape": [75, 4, 6, 3], "data_offsets": [0, size]},
            "y": {"dtype": "I8", "shape": [75], "data_offsets": [size, size + 75]},
        }
        text = json.dumps(header).encode()
        contents = struct.pack("<Q", len(text)) + text + bytes(self.pixels + self.labels)
        (self.folder / "both").write_bytes(contents)
        named = IMAGES.replace("x.npy", "both:x").replace("y.npy", "both:y")
        self.assertEqual(self.trained(named), expected)
        (self.folder / "y.npy").write_bytes(npy((75,), "<f4", [0] * 74 + [1.5]))
        self.fail_with(2, ["y.npy: sample 74 has label 1.5"], "train", self.job(IMAGES))

    def test_data_larger_than_memory_streams_from_disk(self):
        samples, width = 3 << 9, 1 << 18
        with self.inputs.open("wb") as sparse:
            sparse.truncate(sparse.write(npy((samples, width), "<f8", [])) + samples * width * 8)
        (self.folder / "y.npy").write_bytes(npy((samples,), "|u1", [1] * samples))
        job = self.job("""data { train_inputs: "x.npy" train_labels: "y.npy" } batch_size: 8
            layers { linear { outputs: 2 } } optimizer { learning_rate: 0.1 } device { cpu {} }""")
        gib = limited(resource.RLIMIT_DATA, 1 << 30)
        command = [CLEAT, "train", job, "--json", "--device", "cpu { threads: 2 }"]
        environment = {"OPENBLAS_NUM_THREADS": "1"}
        result = subprocess.run(command, capture_output=True, preexec_fn=gib, env=environment)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertLess(rows(result.stdout.decode())[-1]["loss"], 0.1)

    def test_frozen_layers_keep_the_weights_that_they_start_from(self):
        first = self.trained(IMAGES)
        start = self.weights.rename(self.folder / "start")
        text = IMAGES.replace('"body"', '"body" frozen: true')
        wider = text.replace("outputs: 3", "outputs: 4")
        self.fail_with(2, ["another name"], "train", self.job(wider), "--weights", start)
        tuned = self.trained(wider.replace("head", "new"), "--weights", start)
        self.assertIn("body.1.1.running_var", tuned)
        for name, values in tuned.items():
            self.assertEqual(values == first.get(name), name.startswith("body"), name)

    def test_each_optimizer_learns_in_its_own_way(self):
        losses = set()
        for kind in "adam adamw sgd rmsprop adagrad adadelta".split():
            rate = "1" if kind == "adadelta" else "0.05"
            text = JOB.replace("optimizer {", f"optimizer {{ {kind} {{}}").replace("0.05", rate)
            epochs = self.train(self.job(text))
            self.assertLess(epochs[-1]["loss"], epochs[0]["loss"], kind)
            losses.add(epochs[-1]["loss"])
        self.assertEqual(len(losses), 6)

    def test_metrics_and_curves_follow_the_schedule(self):
        metrics, plot = self.folder / "metrics.jsonl", self.folder / "curves.svg"
        text = IMAGES.replace("COSINE", "STEP step_epochs: 4 step_factor: 0.5")
        printed = self.train(self.job(text), "--metrics", metrics, "--plot", plot)
        written = rows(metrics.read_text())
        rates = [row["learning_rate"] for row in written if "epoch" not in row]
        self.assertEqual(rates, [0.01 / 3, 0.02 / 3] + [0.01] * 18 + [0.005] * 10)
        epochs = [row for row in written if "epoch" in row]
        self.assertEqual([row["loss"] for row in epochs], [row["loss"] for row in printed[:-1]])
        svg = ElementTree.parse(plot).getroot()
        lines = svg.findall("{*}polyline")
        self.assertEqual([len(line.get("points").split()) for line in lines], [30, 6, 6])

    def test_squared_error_fits_numbers(self):
        values = [math.sin(i) for i in range(64)]
        self.inputs.write_bytes(npy((64,), "<f8", values))
        (self.folder / "y.npy").write_bytes(npy((64,), "<f4", [3 * x + 1 for x in values]))
        job = self.job("""data { train_inputs: "x.npy" train_labels: "y.npy" } loss: SQUARED_ERROR
            layers { linear { outputs: 1 } } optimizer { sgd {} learning_rate: 0.3 } epochs: 80
            device { cpu {} }""")
        self.assertNotIn("test_accuracy", self.train(job, "--save", self.weights)[-1])
        for x, row in zip(values, self.predict(job, self.weights), strict=True):
            self.assertAlmostEqual(row["outputs"][0], 3 * x + 1, 3)

    def test_a_mistake_in_the_layers_gives_line_and_cause(self):
        for old, new, line, cause in [
            ("0.4, 0.3", "0.4", 2, "1 or 3 numbers"),
            ("deviation: 0.25", "deviation: [1, inf, 1]", 2, "a finite number"),
            ('"head"', r'"t\352te"', 7, "name: must be UTF-8"),
            ('"head"', r'"\ud800"', 7, "name: must be UTF-8"),
            ('test_labels: "y.npy"', "", 1, "go together"),
            ("size: 3 padding: 1", "size: 5", 3, "does not fit"),
            ("size: 3", "", 3, "conv.size: needs one number"),
            ("padding: [1, 0]", "", 4, "needs a shortcut"),
            ("groups: 8", "groups: 3", 5, "3 groups must divide"),
            ("repeat: 2", "repeat: 4000000000", 4, "at most 10000 layers"),
            ('"head"', '"stem"', 7, '"stem" is taken'),
            ("probability: 0.1", "probability: 2", 6, "[0, 1]"),
            ("optimizer {", "optimizer { adam { beta1: 1 }", 8, "beta1"),
            ("COSINE", "STEP", 8, "step_epochs"),
        ]:
            with self.subTest(new):
                job = self.job(IMAGES.replace(old, new))
                self.fail_with(2, [f"{job}:{line}:", cause], "train", job)
        lone = IMAGES.replace("dropout { probability: 0.1 }", "batch_norm {}")
        job = self.job(lone.replace("batch_size: 8", "batch_size: 37"))
        self.fail_with(2, [f"{job}:9:", "a batch of one sample"], "train", job)

    def test_a_job_without_layers_is_told_so_before_its_data_is_missed(self):
        for text in "", "# Nothing yet.\n", "epochs: 3":
            with self.subTest(text):
                job = self.job(text)
                self.fail_with(2, [job, "the job has no layers"], "train", job)

    def test_the_example_jobs_learn(self):
        cnn = self.train(SOURCE / "examples/jobs/cnn.textproto", "--device", "cpu", "--epochs", 1)
        self.assertGreater(cnn[-1]["test_accuracy"], 0.86)
        resnet = SOURCE / "examples/jobs/resnet.textproto"
        result = run(CLEAT, "train", resnet, "--data", self.data, "--device", "cpu", "--json")
        self.assertGreater(rows(result.stdout)[-1]["test_accuracy"], 0.9, result.stderr)


if __name__ == "__main__":
    unittest.main()
