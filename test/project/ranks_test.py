"""The unit tests and the command under mpirun."""

import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import time
import unittest
from pathlib import Path

from support import BUILD, CLEAT, JOB, SOURCE, JobTest, idx, npy, rows, run, tensors

if os.geteuid() == 0:
    os.environ |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none"]
MIXED = """parallel { ranks { device { cpu {} } } ranks { device { opencl {} } share: 2 }
  ranks { device { opencl {} } } }"""


def launch(count, *command):
    return [*MPIRUN, "-n", str(count), *command]


def ranks_of(mpirun):
    children = Path(f"/proc/{mpirun.pid}/task/{mpirun.pid}/children").read_text()
    return [int(child) for child in children.split()]


class RanksTest(JobTest):
    def train_as(self, count, *arguments):
        return rows(self.succeed(*launch(count, CLEAT, "train", "--json", *arguments)))

    def end_soon(self, command, status, *parts):
        start = time.monotonic()
        result = run(*command)
        self.assertLess(time.monotonic() - start, 60)
        self.assertEqual(result.returncode, status, result.stderr)
        for part in parts:
            self.assertEqual(result.stderr.count(part), 1, result.stderr)

    def test_the_unit_tests_pass_with_two_and_three_ranks(self):
        for count in 2, 3:
            output = self.succeed(*launch(count, BUILD / "cleat-unit-tests", "--label", "ranks"))
            self.assertEqual(output.count("[  PASSED  ]"), count)
            self.assertNotIn("[  PASSED  ] 0", output)

    def test_a_job_on_both_backends_follows_one_rank_step_by_step(self):
        # Each epoch has nine batches of 33, and one of 3.
        text = JOB.replace("batch_size: 32", "batch_size: 33").replace("epochs: 4", "epochs: 2")
        metrics = self.folder / "metrics"
        self.train(self.job(text), "--metrics", metrics)
        expected = rows(metrics.read_text())
        self.assertEqual(expected[-1]["step"], 20)
        for count in 2, 3:
            printed = self.train_as(count, self.job(text + MIXED), "--metrics", metrics)
            self.assertEqual([row.get("ranks") for row in printed], [None, None, count])
            for row, alone in zip(rows(metrics.read_text()), expected, strict=True):
                for key, value in alone.items():
                    self.assertAlmostEqual(row[key], value, delta=1e-4, msg=(key, row))

    def test_batch_norm_takes_short_batches_small_shares_and_accumulation(self):
        text = JOB.replace("relu {}", "batch_norm {}").replace("batch_size: 32", "batch_size: 33")
        lopsided = "parallel { ranks { device { cpu {} } } ranks { device { cpu {} } share: 99 } }"
        accumulating = text.replace("33", "10").replace("schedule:", "accumulate: 4 schedule:")
        for count, job in (3, text), (3, accumulating):
            self.assertEqual(self.train_as(count, self.job(job))[-1]["test_accuracy"], 1)
        # The first rank gets no row, and the second computes what a lone one would.
        alone = self.train(self.job(text))[-1]
        both = self.train_as(2, self.job(text + lopsided), "--device", "opencl")[-1]
        self.assertEqual(both["device"], alone["device"])
        self.assertAlmostEqual(both["test_loss"], alone["test_loss"], delta=1e-3)

    def test_the_mlp_job_learns_as_well_with_two_ranks(self):
        printed = self.train_as(2, SOURCE / "examples/jobs/mlp.textproto", "--device", "cpu")
        self.assertGreaterEqual(printed[-1]["test_accuracy"], 0.875)

    def test_an_error_ends_every_rank_and_is_told_once(self):
        job, other = self.job(), self.folder / "other.textproto"
        first = launch(1, CLEAT, "train", job, "--epochs", 100000)
        second = [":", "-n", 1, CLEAT, "train", "--epochs", 100000]
        other.write_text(JOB.replace("0.05", "0.06"))
        self.end_soon([*first, *second, other], 2, "rank 1 differs from rank 0 in its job's `optim")
        self.end_soon([*first, *second, job, "--precision", "f64"], 2, "rank 1 differs")
        self.end_soon([*first, *second, job, "--data", "/nowhere"], 2, "rank 1: ", "/nowhere")
        changed = shutil.copytree(self.data, self.folder / "changed")
        (changed / "t10k-labels-idx1-ubyte").write_bytes(idx((50,), [0] * 50))
        self.end_soon([*first, *second, job, "--data", changed], 2, "the data that is held out")
        self.train(job, "--save", other)
        self.end_soon([*first, *second, job, "--weights", other], 2, "weights that it starts from")
        self.job(JOB.replace("batch_size: 32", "batch_size: 2"))
        self.end_soon(launch(3, CLEAT, "train", job), 2, "2 samples are too few for 3 ranks")
        self.job(JOB.replace("0.05", "1e38"))
        self.end_soon(launch(3, CLEAT, "train", job), 1, "the loss became")

    def test_ranks_compare_all_of_their_data_and_not_its_format(self):
        job = self.job("""data { train_inputs: "x.npy" train_labels: "y.npy" }
            layers { linear { outputs: 2 } } device { cpu { threads: 1 } }""")
        values = [i % 7 for i in range(100_000)]
        for folder, kind in (self.folder, "|u1"), (self.data, "<f4"):
            (folder / "x.npy").write_bytes(npy((100, 1000), kind, values))
            (folder / "y.npy").write_bytes(npy((100,), kind, [0, 1] * 50))
        second = [":", "-n", 1, CLEAT, "train", job, "--data", self.data]
        self.succeed(*launch(1, CLEAT, "train", job), *second)
        (self.data / "x.npy").write_bytes(npy((100, 1000), "<f4", [*values[:-1], 9]))
        self.end_soon([*launch(1, CLEAT, "train", job), *second], 2, "in the training data")

    def test_ranks_keep_other_runs_off_their_checkpoint(self):
        checkpoint = self.folder / "run" / "checkpoint"
        flags = [self.job(), "--checkpoint", checkpoint, "--resume", "--json", "--epochs", "99999"]
        with subprocess.Popen(launch(2, CLEAT, "train", *flags), stdout=-1, stderr=-1) as mpirun:
            try:
                self.assertTrue(mpirun.stdout.readline())
                self.end_soon(launch(2, CLEAT, "train", *flags), 2, "in use by another run")
            finally:
                for rank in ranks_of(mpirun):
                    os.kill(rank, signal.SIGTERM)
            mpirun.communicate(timeout=60)
        self.assertEqual(list(checkpoint.parent.iterdir()), [checkpoint])

    def test_ranks_stop_soon_after_a_test_whose_batches_were_far_faster_than_steps(self):
        steps, parts = 40, 256
        for name, count in ("", steps * parts * 2), ("test_", 4000):
            (self.folder / f"{name}x").write_bytes(npy((count, 2), "|u1", [1, 2] * count))
            (self.folder / f"{name}y").write_bytes(npy((count,), "|u1", [1] * count))
        job = self.job(f"""
            data {{ train_inputs: "x" train_labels: "y"
                    test_inputs: "test_x" test_labels: "test_y" }}
            layers {{ linear {{ outputs: 512 }} repeat: 2 }} optimizer {{ accumulate: {parts} }}
            batch_size: 2 epochs: 3 device {{ cpu {{ threads: 1 }} }}""")
        checkpoint = self.folder / "checkpoint"
        command = launch(2, CLEAT, "train", job, "--json", "--checkpoint", checkpoint)
        with subprocess.Popen(command, stdout=-1, stderr=-1) as mpirun:
            self.assertTrue(mpirun.stdout.readline())
            os.kill(ranks_of(mpirun)[-1], signal.SIGTERM)
            mpirun.communicate(timeout=300)
        contents = checkpoint.read_bytes()
        header = json.loads(contents[8 : 8 + struct.unpack("<Q", contents[:8])[0]])
        self.assertLess(int(header["__metadata__"]["step"]), 2 * steps - 4)

    def test_a_rank_that_fails_within_a_collective_joins_no_other(self):
        refusal = "attempt 2: Rank 1 failed in the middle of Sum of one number"
        self.end_soon(launch(2, BUILD / "cleat-drops-out"), 1, "the device is lost", refusal)

    def test_processes_that_cannot_reach_each_other_do_not_train_alone(self):
        self.fail_with(1, ["2 processes were started"], "train", self.job(), SLURM_STEP_NUM_TASKS=2)

    def interrupt_a_rank(self, stop, *arguments):
        command = launch(2, CLEAT, "train", *arguments)
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=-1, text=True) as mpirun:
            for _ in range(3):
                mpirun.stdout.readline()
            os.kill(ranks_of(mpirun)[-1], stop)
            message = mpirun.communicate(timeout=60)[1]
        self.assertEqual(mpirun.returncode, 128 + stop, message)
        return message

    def test_a_stopped_or_killed_rank_loses_nothing(self):
        text = JOB.replace("epochs: 4", "epochs: 400") + "checkpoint { every_steps: 7 }"
        job = self.job(text.replace("relu {}", "dropout { probability: 0.2 }"))
        whole, resumed = self.folder / "whole", self.folder / "resumed"
        self.train_as(2, job, "--save", whole)
        flags = [job, "--checkpoint", self.folder / "checkpoint", "--resume"]
        self.interrupt_a_rank(signal.SIGKILL, *flags)
        self.assertIn("--resume goes on", self.interrupt_a_rank(signal.SIGTERM, *flags))
        self.train_as(2, *flags, "--save", resumed)
        self.assertEqual(tensors(resumed), tensors(whole))

    def test_a_run_resumes_with_another_number_of_ranks(self):
        job = self.job(JOB.replace("schedule: COSINE", ""))
        expected = self.train(job)
        flags = [job, "--checkpoint", self.folder / "checkpoint", "--resume", "--epochs"]
        for epoch, count in enumerate([2, 3, 1, 2], 1):
            row = self.train_as(count, *flags, epoch)[0]
            self.assertEqual(row["epoch"], epoch)
            self.assertAlmostEqual(row["loss"], expected[epoch - 1]["loss"], delta=1e-4)

    def test_ranks_take_devices_in_turn_and_only_their_own_cores(self):
        if "Portable Computing Language" not in self.succeed(CLEAT, "devices", "--json"):
            self.skipTest("needs PoCL")
        driver = "/etc/OpenCL/vendors/pocl.icd"
        pocl = {"POCL_DEVICES": "pthread pthread", "OCL_ICD_VENDORS": driver}
        for wishes, expected in [
            ([""], "010"),
            (["index: 0", "index: 1"], "0101"),
            (["index: 1", "map_transfers: false"], "10"),
        ]:
            ranks = " ".join(f"ranks {{ device {{ opencl {{ {wish} }} }} }}" for wish in wishes)
            job = self.job(JOB + f"parallel {{ {ranks} }}")
            result = run(*launch(len(expected), CLEAT, "train", job, "--epochs", 1), **pocl)
            self.assertIn(f"as the first of {len(expected)} ranks", result.stdout, result.stderr)
            for rank, index in enumerate(expected):
                self.assertIn(f"rank {rank} takes opencl:{index},", result.stderr)
        cores = len(os.sched_getaffinity(0))
        shared = run(*launch(2, CLEAT, "train", self.job(), "--epochs", 1)).stderr
        self.assertIn(f"rank 1 takes {max(cores // 2, 1)} of {cores} cores", shared)
        pinned = self.succeed(*MPIRUN[:-1], "core", "-n", 1, CLEAT, "devices", "--json")
        self.assertIn(", 1 threads", rows(pinned)[0]["driver"])

    def test_the_benchmark_carries_its_baseline(self):
        printed = rows(self.succeed(*launch(2, CLEAT, "bench", "allreduce", "--json")))
        self.assertIn("allreduce/host", [row["name"] for row in printed if row["baseline_us"] > 0])

    def test_python_has_the_collectives(self):
        if not (BUILD / "python/cleat").exists():
            self.skipTest("the Python package, which is optional, was not built")
        test = [sys.executable, "-B", "-m", "unittest", "dist_test"]
        path = f"{BUILD}/python:{SOURCE}/test/python"
        self.succeed(*launch(3, *test), PYTHONPATH=path)
        failing = "import cleat; assert cleat.dist.get_rank() == 0, 'mine'; cleat.dist.barrier()"
        command = launch(2, "-x", f"PYTHONPATH={path}", sys.executable, "-c", failing)
        self.end_soon(command, 1, "AssertionError: mine")


if __name__ == "__main__":
    unittest.main()
