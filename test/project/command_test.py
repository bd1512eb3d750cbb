"""The `cleat` command, as a user meets it."""

import importlib.util
import json
import os
import pty
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

from support import CLEAT, JOB, SOURCE, JobTest, idx, rows

MLP = SOURCE / "examples/jobs/mlp.textproto"


class CommandTest(JobTest):
    def plot(self, title):
        if not importlib.util.find_spec("matplotlib"):
            self.skipTest("matplotlib, an optional download, is not installed")
        return self.succeed(sys.executable, SOURCE / "tools/plot.py", self.folder / "rows", title)

    def test_devices_are_listed_with_the_specs_that_open_them(self):
        devices = rows(self.succeed(CLEAT, "devices", "--json"))
        self.assertEqual([device["spec"] for device in devices[:2]], ["cpu", "opencl:0"])
        self.assertIn("CLBLAST", devices[1]["gemm_providers"])
        for device in devices:
            self.assertGreater(device["memory_bytes"], 0)
            self.assertIn("f32", device["precisions"])
            self.assertGreater(device["max_buffer_bytes"], 0)
            self.assertGreater(device["compute_units"], 0)
            for limit in ("max_work_group_size", "local_memory_bytes"):
                self.assertEqual(device[limit] > 0, device["spec"] != "cpu")
            self.assertEqual(device["subgroup_sizes"], sorted(device["subgroup_sizes"]))
            printed = self.succeed(CLEAT, "devices", "--device", device["spec"])
            self.assertIn("memory_limit:", printed)
            saved = self.folder / "saved.textproto"
            saved.write_text(printed)
            self.assertEqual(self.succeed(CLEAT, "devices", "--device", saved), printed)

    def test_without_a_driver_the_cpu_works_and_opencl_says_what_to_install(self):
        nothing = {"OCL_ICD_VENDORS": self.folder, "OCL_ICD_FILENAMES": ""}
        self.assertEqual(len(rows(self.succeed(CLEAT, "devices", "--json", **nothing))), 1)
        self.succeed(CLEAT, "train", self.job(), "--device", "auto", **nothing)
        self.fail_with(1, ["pocl-opencl-icd"], "devices", "--device", "opencl", **nothing)

    def test_a_pocl_without_its_cache_folder_is_explained(self):
        driver = "/etc/OpenCL/vendors/pocl.icd"  # In full, since conda's loader has its own folder.
        if not os.path.exists(driver):
            self.skipTest("needs PoCL")
        broken = {"POCL_CACHE_DIR": self.job() / "below", "OCL_ICD_VENDORS": driver}
        self.fail_with(1, ["POCL_CACHE_DIR"], "devices", "--device", "opencl", **broken)

    def test_four_processes_may_fill_one_program_cache_at_once(self):
        cache = self.folder / "programs"
        job, spec = self.job(), f'opencl {{ program_cache: "{cache}" }}'
        with ThreadPoolExecutor(4) as pool:
            runs = list(pool.map(lambda _: self.train(job, "--device", spec), range(4)))
        files = {path: path.stat().st_ino for path in cache.iterdir()}
        # Which fused kernels a short run gets to build is a matter of timing.
        runs.append(self.train(job, "--device", spec + " deferral: OFF"))
        self.assertEqual(len({run[-1]["loss"] for run in runs}), 1)
        self.assertGreater(len(files), 3)
        self.assertEqual({path: path.stat().st_ino for path in cache.iterdir()}, files)

    def test_a_device_s_paths_are_relative_to_the_file_that_has_them(self):
        self.train(self.job(JOB.replace("cpu {}", 'opencl { program_cache: "programs" }')))
        self.assertTrue(any((self.folder / "programs").iterdir()))
        spec = self.folder / "spec"
        spec.write_text('opencl { tuning_table: "table" program_cache: "" }')
        filled_in = self.succeed(CLEAT, "devices", "--device", spec)
        self.assertRegex(filled_in, r'tuning_table: "/.*cleat t.*/table"')
        self.assertIn('program_cache: ""', filled_in)

    def test_a_job_reads_the_same_however_it_was_saved(self):
        expected = self.train(self.job())[-1]["loss"]
        text = "# A comment\n" + JOB.replace("COSINE", "Cosine").replace(" {", "\t{").strip()
        for name, contents in {
            "job.TXTPB": text.replace("\n", "\r\n").encode("utf-16"),
            "job.prototxt": text.replace("\n", "\r").encode("utf-8-sig"),
        }.items():
            (self.folder / name).write_bytes(contents)
            self.assertEqual(self.train(self.folder / name)[-1]["loss"], expected, name)

    def test_a_job_learns_on_both_backends_in_every_precision(self):
        reference = self.train(self.job())[-1]["loss"]
        for device in "cpu", "opencl":
            for precision in "f64", "f32", "tf32", "bf16":
                with self.subTest(device=device, precision=precision):
                    output = self.train(self.job(), "--device", device, "--precision", precision)
                    self.assertEqual(len(output), 5)
                    self.assertEqual(output[-1]["precision"], precision)
                    self.assertEqual(output[-1]["test_accuracy"], 1)
                    self.assertAlmostEqual(output[-1]["loss"], reference, delta=0.01)
                    self.assertGreater(output[-1]["seconds"], 0)

    def test_the_seed_decides_the_run_even_when_the_device_is_overridden(self):
        loss = self.train(self.job())[0]["loss"]
        self.assertAlmostEqual(self.train(self.job(), "--device", "cpu")[0]["loss"], loss, 6)
        self.assertNotEqual(self.train(self.job(), "--device", "cpu{} seed: 2")[0]["loss"], loss)

    def test_flags_override_the_job(self):
        moved = self.data.rename(self.folder / "elsewhere")
        self.fail_with(2, ["train-images-idx3-ubyte", "--data"], "train", self.job())
        self.assertEqual(self.train(self.job(), "--data", moved, "--epochs", 2)[-1]["epochs"], 2)

    def test_the_example_job_reaches_its_accuracy_on_the_cpu(self):
        self.assertGreaterEqual(self.train(MLP, "--device", "cpu")[-1]["test_accuracy"], 0.875)

    def test_a_terminal_gets_a_bar_and_a_pipe_gets_plain_lines(self):
        command = [CLEAT, "train", MLP, "--device", "cpu { threads: 1 }", "--epochs", "100000"]
        for is_terminal in True, False:
            reader, writer = pty.openpty() if is_terminal else os.pipe()
            environment = os.environ | {"TERM": "xterm"}
            with subprocess.Popen(
                command, stdout=subprocess.DEVNULL, stderr=writer, env=environment
            ) as process:
                os.close(writer)
                shown = os.read(reader, 4096).decode()
                process.kill()
            os.close(reader)
            self.assertRegex(shown, r"epoch \d+/100000 .*loss \d\.\d+  \d+ samples/s  [\d:]+ left")
            self.assertEqual("[---" in shown and "\r" in shown, is_terminal, shown)

    def test_a_mistake_in_a_job_gives_file_line_and_cause(self):
        for old, new, line, cause in [
            ("outputs: 8", "outputs: 0", 3, "layers[1].linear.outputs: must be above 0"),
            ("relu", "rleu", 4, "flatten, linear, relu"),
            ("relu {}", "block { layers { " * 50_000, 4, "nest at most 32 deep"),
            ("relu {}", "", 4, "must hold one kind of layer"),
            ("flatten {}", "relu {}", 3, "put `flatten {}` first"),
            ("0.05", "0,05", 6, "decimal point"),
            ("0.05", "nan", 6, "finite"),
            ("0.05", "1e999", 6, "finite"),
            ("0.05", "-1", 6, "must be above 0"),
            ("COSINE", "LINEAR", 6, "CONSTANT, COSINE"),
            ("batch_size: 32", "batch_size: 0", 7, "batch_size"),
            ("cpu {}", "cpu { threads: 0 }", 9, "device.cpu.threads"),
            ("cpu {}", "opencl { name: 'abacus' }", 9, "opencl:0"),
        ]:
            with self.subTest(new[:40]):
                job = self.job(JOB.replace(old, new))
                self.fail_with(2, [f"{job}:{line}:", cause], "train", job)

    def test_wrong_data_is_refused_before_training(self):
        labels = self.data / "t10k-labels-idx1-ubyte"
        for contents, cause in [
            (idx((50,), [0] * 49), "cut short"),
            (idx((49,), [0] * 49), "has 50 samples"),
            (idx((50,), [0] * 49 + [3]), "sample 49 has label 3"),
        ]:
            labels.write_bytes(contents)
            self.fail_with(2, [labels, cause], "train", self.job())

    def test_a_loss_that_diverges_is_a_failure(self):
        job = self.job(JOB.replace("0.05", "1e30"))
        self.fail_with(1, ["the loss became NaN at step 2;"], "train", job)

    def test_a_profile_has_a_track_for_each_stream_and_a_table(self):
        trace = self.folder / "trace.json"
        for device in "cpu", "opencl":
            table = self.succeed(CLEAT, "train", self.job(), "--device", device, "--profile", trace)
            self.assertRegex(table, r"GB/s +TFLOP/s(.|\n)*Linear\+Relu \(gemm\) +40 ")
            events = json.loads(trace.read_text())["traceEvents"]
            tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
            places = {(e["name"], tracks[e["tid"]]) for e in events if e["ph"] == "X"}
            self.assertLessEqual({("Linear", "stream 0"), ("CopyRows", "stream 1")}, places)
        self.fail_with(2, ["cannot write"], "train", self.job(), "--profile", trace / "below")

    def test_overhead_benchmarks_carry_their_baselines(self):
        output = self.succeed(CLEAT, "bench", "launch", "alloc", "--device", "opencl", "--json")
        names = [row["name"] for row in rows(output) if row["baseline_us"] > 0]
        self.assertEqual(
            names, ["launch/sequence", "launch/eager", "launch/eager_new", "alloc/warm"]
        )
        for suite in "launch", "gemm_clblast":
            self.fail_with(2, ["OpenCL device"], "bench", suite, "--device", "cpu")

    def test_streaming_benchmarks_carry_their_baselines(self):
        output = self.succeed(
            CLEAT, "bench", "map", "reduce", "softmax", "--device", "cpu", "--json"
        )
        names = [row["name"] for row in rows(output) if row["baseline_us"] > 0]
        reductions = ["reduce/rows", "reduce/columns", "reduce/all"]
        self.assertEqual(names, ["map/add", "map/chain", *reductions, "softmax/rows"])

    def test_the_precision_benchmark_stops_where_memory_does_and_can_be_plotted(self):
        for backend in "cpu", "opencl":
            device = backend + ' {} memory_limit: "8 KiB"'
            output = self.succeed(CLEAT, "bench", "precision", "--device", device, "--json")
            self.assertEqual(rows(output)[-1]["name"], "precision/heavy/128")
            for row in rows(output):
                self.assertEqual(row["error"] == 0, row["precision"] == "f64", row)
                self.assertLess(row["error"], 1e-6, row)
        (self.folder / "rows").write_text(output)
        chart = self.plot("A & B")
        self.assertIn("A & B", ElementTree.fromstring(chart).itertext())

    def test_matmuls_of_any_shape_can_be_timed_and_plotted(self):
        flags = ["--device", "cpu", "--json", "--shape", "3x5x7", "8x1x2"]
        timed = rows(self.succeed(CLEAT, "bench", "gemm_tn", *flags))
        self.assertEqual([row["name"] for row in timed], ["gemm_tn/3x5x7", "gemm_tn/8x1x2"])
        (self.folder / "rows").write_text("\n".join(json.dumps(r | {"peer_us": 9}) for r in timed))
        chart = self.plot("CPU")
        self.assertIn("8x1x2", ElementTree.fromstring(chart).itertext())
        for shape in "3x5", "3x5x7x9", "0x1x1", "1x1x99999999999999999999", "a":
            self.fail_with(2, ["128x512x784", shape], "bench", "gemm", "--shape", shape)

    def test_no_flag_is_accepted_and_ignored(self):
        self.fail_with(2, ["--shape", "gemm"], "bench", "mlp", "--shape", "1x1x1")
        self.fail_with(2, ["--precision"], "bench", "precision", "--precision", "bf16")
        job = self.job()
        for command, flags in [
            (["train", job], "save weights checkpoint metrics plot profile data device"),
            (["predict", job, "--weights", "w"], "input output prompt length temperature"),
            (["bench", "gemm"], "profile"),
        ]:
            for flag in flags.split():
                self.fail_with(2, [f"--{flag}: the value is empty"], *command, f"--{flag}", "")
        self.fail_with(2, ["JOB: the value is empty"], "tune", "")

    def test_bad_usage_exits_with_2(self):
        self.fail_with(2, ["devices", "train", "bench", "tune"])
        self.fail_with(2, ["JOB"], "train")
        self.fail_with(2, ["missing", "No such file"], "train", "missing")
        self.fail_with(2, ["--epochs"], "train", self.job(), "--epochs", "0")
        self.fail_with(2, ["bf16"], "train", self.job(), "--precision", "f8")
        self.fail_with(2, ["gemm"], "bench", "nothing")
        self.fail_with(2, ["opencl:N"], "devices", "--device", "tpu")

    def test_bench_prints_a_row_for_each_workload(self):
        output = rows(self.succeed(CLEAT, "bench", "gemm", "mlp", "--device", "cpu", "--json"))
        self.assertEqual(output[0]["name"], "gemm/32x32x32")
        self.assertEqual([row["name"] for row in output[4:]], ["train/mlp"])
        self.assertTrue(all(row["precision"] == "f32" and row["median_us"] > 0 for row in output))
        self.assertGreater(output[-1]["peak_bytes"], 4 * 4 * 535_818)  # Adam's four copies.

    def test_bench_has_decoding_and_attention_by_head_size(self):
        flags = "--device", "cpu", "--precision", "bf16", "--json"
        output = rows(self.succeed(CLEAT, "bench", "decode", "heads", "mobilenet", *flags))
        decoding = [f"decode/{case}" for case in ("1x256", "1x8192", "16x1024")]
        heads = [f"heads/{size}_{kind}" for size in (64, 128) for kind in ("causal", "full")]
        self.assertEqual([row["name"] for row in output], [*decoding, *heads, "train/mobilenet"])
        self.assertEqual(output[-1]["parameters"], 4_231_976)  # The published model's.


if __name__ == "__main__":
    unittest.main()
