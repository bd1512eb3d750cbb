"""cleat.job. test/project has the rules of jobs in depth, through the command."""

import json
import threading

import numpy as np

import cleat
from harness import Test

# 3 epochs of 4 steps.
JOB = """data { train_inputs: "x.npy" train_labels: "y.npy"
                test_inputs: "x.npy" test_labels: "y.npy" }
layers { linear { outputs: 3 } }
optimizer { learning_rate: 0.2 } batch_size: 8 epochs: 3
device { cpu { threads: 1 } seed: 1 }
"""


class JobTest(Test):
    def setUp(self):
        self.home = self.folder()
        self.labels = np.arange(30) % 3
        self.inputs = np.eye(3, dtype=np.float32)[self.labels]
        np.save(self.home / "x.npy", self.inputs)
        np.save(self.home / "y.npy", self.labels)
        self.job, self.weights = self.home / "job.textproto", self.home / "weights"
        self.job.write_text(JOB)

    def test_trains_reports_and_predicts(self):
        epochs, progress, metrics = [], [], self.home / "metrics"
        result = cleat.job.train(
            self.job,
            save=self.weights,
            metrics=metrics,
            on_epoch=epochs.append,
            on_progress=progress.append,
            progress_seconds=0,
        )
        self.assertEqual((result.finished, result.steps, result.epochs), (True, 12, epochs))
        self.assertEqual((epochs[-1].number, epochs[-1].test_accuracy), (3, 1))
        self.assertEqual((progress[-1].epoch, progress[-1].fraction), (3, 1))
        rows = [json.loads(line) for line in metrics.read_text().splitlines()]
        self.assertEqual([row for row in rows if "epoch" not in row], [*map(vars, result.curve)])

        saved = {name: x.numpy() for name, x in cleat.load_safetensors(self.weights).items()}
        outputs = cleat.job.predict(self.job, weights=self.weights, input=self.home / "x.npy")
        self.same(outputs, self.inputs @ saved["0.weight"].T + saved["0.bias"], 1e-6)
        self.same(outputs.argmax(1), self.labels)

        np.save(self.home / "nan.npy", np.float32([[0, 0, 1], [np.nan, 0, 0]]))
        with self.assertLogs("cleat", "WARNING") as logs:
            cleat.job.predict(self.job, weights=self.weights, input=self.home / "nan.npy")
        self.assertIn("1 samples, first for 1", logs.output[0])

    def test_a_device_keeps_the_job_s_seed_however_it_is_given(self):
        expected = cleat.job.train(self.job).curve
        for device in "cpu", cleat.Device("cpu"), cleat.devices()[0]:
            self.assertEqual(cleat.job.train(self.job, device=device).curve, expected)

    def test_a_device_s_own_seed_counts_as_it_does_in_a_string(self):
        usual = cleat.job.train(self.job).curve
        for spec in "cpu {} seed: 5", "cpu {} seed: 0":
            curve = cleat.job.train(self.job, device=cleat.Device(spec)).curve
            self.assertEqual(curve, cleat.job.train(self.job, device=spec).curve)
            self.assertNotEqual(curve, usual)

    def test_stops_after_an_epoch_and_resumes(self):
        checkpoint, seen = self.home / "checkpoint", []
        part = cleat.job.train(
            self.job, checkpoint=checkpoint, on_epoch=seen.append, should_stop=lambda: seen
        )
        self.assertEqual((part.finished, part.steps), (False, 4))
        with self.assertLogs("cleat", "INFO") as logs:
            rest = cleat.job.train(self.job, checkpoint=checkpoint, resume=True)
        self.assertIn("resuming after step 4", logs.output[0])
        self.assertEqual(rest.curve, cleat.job.train(self.job).curve)

    def test_other_threads_run_meanwhile(self):
        started, stop = threading.Event(), threading.Event()
        thread = threading.Thread(target=lambda: started.wait() and stop.set())
        thread.start()
        result = cleat.job.train(
            self.job, epochs=100_000, on_epoch=lambda _: started.set(), should_stop=stop.is_set
        )
        thread.join()
        self.assertFalse(result.finished)

    def test_ctrl_c_interrupts_it_in_the_middle_of_an_epoch(self):
        # No callback gives Python a turn, and the one epoch would take many minutes.
        np.save(self.home / "x.npy", np.zeros((1_000_000, 3), np.uint8))
        np.save(self.home / "y.npy", np.zeros(1_000_000, np.uint8))
        wide = JOB.replace("layers", "layers { linear { outputs: 512 } repeat: 9 } layers")
        self.job.write_text(wide.replace("0.2", "1e-9"))
        code = """
            import signal, sys, threading, cleat
            signal.signal(signal.SIGINT, signal.default_int_handler)
            threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
            try:
                cleat.job.train(sys.argv[1])
            except KeyboardInterrupt:
                print("interrupted")
        """
        self.assertEqual(self.script(code, self.job), "interrupted")

    def test_continues_a_text(self):
        (self.home / "text").write_text("aé" * 100)
        self.job.write_text("""
            data { text: "text" context: 4 } layers { embedding { width: 8 } }
            layers { linear { outputs: 256 } } optimizer { learning_rate: 0.1 }
            batch_size: 8 epochs: 6 device { cpu {} seed: 1 }""")
        cleat.job.train(self.job, save=self.weights)
        tokens = cleat.job.generate(
            self.job, weights=self.weights, prompt="é", length=6, temperature=0
        )
        self.assertEqual(bytes(tokens).decode(), "aéaé")

    def test_bad_input_gives_its_cause(self):
        for error, cause, keywords in [
            (cleat.InvalidArgument, "got f8", {"precision": "f8"}),
            (cleat.InvalidArgument, "got -1", {"epochs": -1}),
            (cleat.InvalidArgument, "null character", {"save": "a\0b"}),
            (cleat.InvalidArgument, "would be overwritten", {"save": self.job}),
            (cleat.InvalidArgument, "no such file", {"data": self.home / "\udcff"}),
            (TypeError, "on_epoch must be callable", {"on_epoch": 3}),
            (TypeError, "precision must be a name", {"precision": cleat.bfloat16}),
            (TypeError, "epochs must be an integer", {"epochs": 1.5}),
            (TypeError, "resume must be True or False", {"resume": 1}),
            (TypeError, "progress_seconds must be a number", {"progress_seconds": None}),
            (TypeError, "plot must be a string or a path", {"plot": True}),
            (cleat.InvalidArgument, "64 bits", {"epochs": 2**63}),
            (cleat.InvalidArgument, "save is empty", {"save": ""}),
            (ZeroDivisionError, "division", {"on_epoch": lambda _: 1 / 0}),
        ]:
            with self.subTest(cause), self.assertRaisesRegex(error, cause):
                cleat.job.train(self.job, **keywords)
        with self.assertRaisesRegex(cleat.InvalidArgument, "weights"):
            cleat.job.predict(self.job, weights=self.weights, input=self.home / "x.npy")
        for name in "prompt", "length", "temperature":
            with self.assertRaisesRegex(TypeError, f"^{name} must be"):
                cleat.job.generate(self.job, weights=self.weights, **{name: b"1"})
        # The core library finds this one, and the job's knows its line.
        self.job.write_text(JOB.replace("threads: 1", "threads: 0"))
        with self.assertRaisesRegex(cleat.InvalidArgument, "textproto:5: device.cpu.threads"):
            cleat.job.train(self.job)
