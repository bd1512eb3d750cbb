"""`cleat tune`, as a user meets it."""

import re
import time
import unittest
from pathlib import Path

from support import CLEAT, JOB, JobTest, rows, run

TABLE = """gemm { operands: F64 launch_ns: 1e9 bytes_per_ns: 1
  ratings { kernel { kind: PORTABLE m: 8 n: 8 k: 8 each_m: 4 each_n: 4 vector_width: 4 stages: 2 }
            rate: 1e6 unaligned_rate: 1e6 filling: 1 }
  ratings { kernel { kind: PORTABLE m: 2 n: 4 k: 16 each_m: 2 each_n: 4 vector_width: 4 }
            rate: 1 unaligned_rate: 1 filling: 1 } }
gemm { operands: F32 products { m: 77 kernel {} parts: 1 } }
"""


class TuneTest(JobTest):
    def setUp(self):
        super().setUp()
        self.table = self.folder / "tables" / "mine.textproto"
        # A cached program would not notice that builds are being spoiled.
        self.device = f'opencl {{ tuning_table: "{self.table}" program_cache: "" }}'

    def info(self):
        return rows(self.succeed(CLEAT, "devices", "--device", self.device, "--json"))[0]

    def test_it_tunes_a_job_past_a_kernel_that_does_not_build_and_keeps_the_rest_of_the_table(self):
        info = self.info()
        if info["platform"] != "Portable Computing Language":
            self.skipTest("needs PoCL, which can be made to spoil a build")
        owner = f'device: "{info["name"]}" driver: "{info["platform"]} {info["driver"]}"'
        self.table.parent.mkdir()
        self.table.write_text(TABLE + owner)
        # Rows of six f64 are aligned, though they are not whole vectors.
        job = self.job(JOB.replace("outputs: 8", "outputs: 6") + "precision: F64")
        start = time.monotonic()
        flags = ["--device", self.device, "--seconds", 30, "--json"]
        # That is a function of the kernel with local memory.
        result = run(CLEAT, "tune", job, *flags, POCL_EXTRA_BUILD_FLAGS="-Ddeposit=3")
        self.assertLess(time.monotonic() - start, 60)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertNotIn("wrong", result.stderr)
        self.assertIn("kernels tried", result.stderr)
        self.assertIn("passed over portable 8x8x8 by 4x4 v4 s2", result.stderr)
        *products, summary = rows(result.stdout)
        self.assertEqual(
            {row["name"] for row in products},
            {"32x6x12 NT", "32x3x6 NT", "32x6x3 NN", "3x6x32 TN", "6x12x32 TN"},
        )
        for row in products:
            self.assertEqual(row["before"], "portable 2x4x16 by 2x4 v4")
            self.assertTrue(0 < row["after_us"] <= row["before_us"], row)
        self.assertEqual(summary["table"], str(self.table))
        for part in "m: 77", "m: 2 n: 4", "m: 6 n: 12 k: 32", "sums_rows: true":
            self.assertIn(part, self.table.read_text())
        self.assertIn(f"tuned by {self.table}", self.info()["notes"])
        self.assertGreater(self.train(job, "--device", self.device)[-1]["test_accuracy"], 0.9)

    def test_it_saves_for_the_device_and_driver_and_moves_a_damaged_table_aside(self):
        home = {"XDG_DATA_HOME": self.folder}
        spec = self.succeed(CLEAT, "devices", "--device", "opencl", **home)
        table = Path(re.search('tuning_table: "(.*)"', spec)[1])
        table.parent.mkdir(parents=True)
        table.write_text("my notes")
        result = run(CLEAT, "tune", "--device", "opencl", "--seconds", 15, **home)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("ignoring the tuning table", result.stderr)
        self.assertEqual(Path(f"{table}.old").read_text(), "my notes")
        self.assertRegex(result.stdout, r"before, us +after, us(.|\n)*16x16x16 NT +f32")
        self.assertIn(f"tuned by {table}", self.succeed(CLEAT, "devices", **home))

    def test_what_cannot_be_tuned_or_saved_is_refused_at_once(self):
        self.fail_with(2, ["nothing to tune"], "tune", "--device", "cpu")
        self.fail_with(2, ["--seconds"], "tune", "--seconds", "0")
        self.fail_with(2, ["tuning_table"], "tune", "--device", 'opencl { tuning_table: "" }')
        self.table.parent.write_text("a file in the way")
        self.fail_with(1, ["cannot write", self.table], "tune", "--device", self.device)


if __name__ == "__main__":
    unittest.main()
