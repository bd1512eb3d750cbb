"""A result that is NaN is called that, and never passes for a number or for one that is missing."""

import unittest
from math import inf, nan
from xml.etree import ElementTree

from support import CLEAT, JobTest, npy, rows, run, safetensors

TESTED = """data { train_inputs: "x" train_labels: "y" test_inputs: "bad" test_labels: "y" }
layers { linear { outputs: 4 } } layers { relu {} } layers { linear { outputs: 2 } }
batch_size: 3 device { cpu { threads: 1 } }"""
ONE_LAYER = "layers { linear { outputs: 2 bias: false } } batch_size: 2 device { cpu {} }"


class NanTest(JobTest):
    def setUp(self):
        super().setUp()
        self.bad, self.weights = self.folder / "bad", self.folder / "weights"
        (self.folder / "x").write_bytes(npy((4, 1), "<f4", [1, 2, 3, 4]))
        (self.folder / "y").write_bytes(npy((4,), "<i8", [0, 0, 1, 1]))
        self.bad.write_bytes(npy((4, 1), "<f4", [1, -1, nan, 1]))

    def test_a_test_that_gives_nan_says_so_in_every_output_and_after_resuming(self):
        metrics, plot = self.folder / "metrics", self.folder / "plot"
        flags = [self.job(TESTED), "--checkpoint", self.folder / "checkpoint", "--resume"]
        result = run(CLEAT, "train", *flags)
        self.assertEqual(result.stdout.count("test loss NaN"), 2, result.stdout)
        self.assertNotIn("accuracy", result.stdout)
        self.assertIn(f"sample 2 of {self.bad} has a value that is NaN", result.stderr)
        printed = self.train(*flags, "--epochs", 2, "--metrics", metrics, "--plot", plot)
        epochs = [row for row in rows(metrics.read_text()) if "epoch" in row]
        scores = [(row["test_loss"], row["test_accuracy"]) for row in printed + epochs]
        self.assertEqual(scores, [(None, None)] * 4)
        self.assertEqual(list(ElementTree.parse(plot).getroot().itertext()).count("NaN"), 2)

    def test_a_test_loss_that_overflows_is_called_infinite(self):
        self.bad.write_bytes(npy((4, 1), "<f4", [1, 1, 1e30, 1]))
        text = TESTED.replace("layers { relu {} }", "").replace("outputs: 2", "outputs: 1")
        result = run(CLEAT, "train", self.job(text + " loss: SQUARED_ERROR"))
        self.assertIn("test loss infinite", result.stdout)
        self.assertIn("overflow", result.stderr)

    def test_a_long_test_adds_up_exactly(self):
        count = 3000
        self.bad.write_bytes(npy((count, 1), "<f4", [0] * count))
        (self.folder / "far").write_bytes(npy((count,), "<f4", [1] * (count - 1) + [2]))
        job = self.job("""
            data { train_inputs: "x" train_labels: "y" test_inputs: "bad" test_labels: "far" }
            layers { linear { outputs: 1 bias: false } } loss: SQUARED_ERROR batch_size: 1
            device { cpu { threads: 1 } }""")
        self.assertEqual(self.train(job)[-1]["test_loss"], (count + 3) / count)

    def predict(self, text, *flags):
        flags = "--weights", self.weights, "--input", self.bad, *flags
        return run(CLEAT, "predict", self.job(text), *flags)

    def test_no_class_is_named_for_logits_that_name_none(self):
        self.weights.write_bytes(safetensors({"0.weight": ([2, 1], [0, 1000])}))
        for value in nan, inf, 1e38:
            self.bad.write_bytes(npy((4, 1), "<f4", [1, -1, value, 1]))
            result = self.predict(ONE_LAYER)
            self.assertEqual(
                result.stdout, "0\t1\t1.0000\n1\t0\t1.0000\n2\tnan\tnan\n3\t1\t1.0000\n"
            )
            self.assertEqual(result.returncode, 1)
            self.assertIn("1 of 4 samples, first for sample 2", result.stderr)
        labels = [row["label"] for row in rows(self.predict(ONE_LAYER, "--json").stdout)]
        self.assertEqual(labels, [1, 0, None, 1])

    def test_outputs_keep_their_nan_and_it_is_pointed_out(self):
        self.weights.write_bytes(safetensors({"0.weight": ([2, 1], [2, 3])}))
        result = self.predict(ONE_LAYER + " loss: SQUARED_ERROR", "--json")
        outputs = [row["outputs"] for row in rows(result.stdout)]
        self.assertEqual(outputs, [[2, 3], [-2, -3], [None, None], [2, 3]])
        for each in result, self.predict(ONE_LAYER, "--output", self.folder / "out"):
            self.assertEqual(each.returncode, 0)
            self.assertIn("first for sample 2", each.stderr)

    def test_no_token_is_drawn_from_nan(self):
        text = """data { tokens: "ids" context: 2 } device { cpu {} }
            layers { embedding { count: 3 width: 1 } }
            layers { linear { outputs: 2 bias: false } }"""
        # After token 0 comes token 1, whose vector is NaN.
        weights = {"0.weight": ([3, 1], [1, nan, 0]), "1.weight": ([2, 1], [0, 1000])}
        self.weights.write_bytes(safetensors(weights))
        self.bad.write_bytes(npy((1,), "<i8", [0]))
        result = self.predict(text, "--json")
        self.assertEqual((result.returncode, rows(result.stdout)), (1, [{"token": 1}]))
        self.assertIn("not finite", result.stderr)


if __name__ == "__main__":
    unittest.main()
