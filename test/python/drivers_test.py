"""Drivers that are broken or limited, each in a process of its own, and users' kernels."""

import os
from unittest import mock

import numpy as np

import cleat
from harness import Test, on_opencl

PRELUDE = """
import logging, sys, cleat
logging.basicConfig(stream=sys.stdout, level=logging.INFO)
"""


class DriversTest(Test):
    def on_driver(self, name, code, **variables):
        """What `code` and the log print where that is the only driver."""
        path = f"/etc/OpenCL/vendors/{name}.icd"  # In full, for conda's loader.
        if not os.path.exists(path):
            self.skipTest(f"needs the driver {path}")
        variables |= {"OCL_ICD_VENDORS": path, "OCL_ICD_FILENAMES": "", "CLEAT_DEVICE": ""}
        # Compilers and CLBlast print their errors themselves.
        quiet = "import os; os.dup2(os.open(os.devnull, os.O_WRONLY), 2); sys.stderr = sys.stdout\n"
        with mock.patch.dict(os.environ, variables):
            return self.script(PRELUDE + quiet + code)

    def test_auto_passes_over_a_gpu_that_cannot_build_our_kernels(self):
        code = "print('on', (cleat.ones(2, device='auto') + 1).device.type)"
        printed = self.on_driver("mesa", code, LP_CL="1", CLOVER_DEVICE_TYPE="gpu")
        if "there is no OpenCL device" in printed:
            self.skipTest("needs Mesa's Clover")
        self.assertRegex(printed, "WARNING:cleat:auto passed over llvmpipe.*did not build")
        self.assertIn("on cpu", printed)

    def test_an_empty_rusticl_names_its_switch(self):
        code = "try: cleat.Device('gpu')\nexcept cleat.Error as error: print(error)"
        self.assertIn("RUSTICL_ENABLE", self.on_driver("rusticl", code, RUSTICL_ENABLE=""))

    def test_a_clblast_that_does_not_build_is_tried_once_and_gives_way(self):
        code = """
info = cleat.Device("opencl").info()
with open(os.environ["TABLE"], "w") as table:
    table.write(f'''device: "{info.name}" driver: "{info.platform} {info.driver}"
        gemm {{ launch_ns: 1 bytes_per_ns: 1
        ratings {{ kernel {{ kind: CLBLAST }} rate: 100 unaligned_rate: 100 filling: 1 }} }}''')
x = cleat.ones(8, 8, device=f'opencl {{ tuning_table: "{table.name}" }}')
print("sums", [(a @ b).sum().item() for a in (x, x.T) for b in (x, x.T)])
x = cleat.ones(8, 8, device=f'opencl {{ tuning_table: "{table.name}" gemm: CLBLAST }}')
try: x @ x
except cleat.Error as error: print("refused", error)
"""
        table = str(self.folder() / "table")
        printed = self.on_driver("pocl", code, CLBLAST_BUILD_OPTIONS="-Dc_offset=@", TABLE=table)
        self.assertIn("sums [512.0, 512.0, 512.0, 512.0]", printed)
        self.assertRegex(printed, "refused .*CLBlast's kernels did not build")
        self.assertEqual(printed.count("OpenCL compiler error"), 1)

    @on_opencl
    def test_a_kernel_refuses_numbers_and_tensors_of_another_type(self, device):
        source = """
            typedef float real;
            kernel void put(real a, uint b, global real* y) { y[0] = a + b; }"""
        put = cleat.Kernel(device, source, "put")
        y = cleat.zeros(1, device=device)
        put.run(1, np.float32(2), np.int32(3), y)
        self.same(y, [5])
        put.run(1, np.float32(4).tobytes(), np.uint32(3), y)
        for cause, arguments in {
            "0 is `real`, but got a 32-bit signed": (np.int32(2), np.uint32(3), y),
            "1 is `uint`, but got a 32-bit floating": (np.float32(2), np.float32(3), y),
            "1 is `uint`, but got an integer that": (np.float32(2), np.int32(-3), y),
            "a tensor of i32": (np.float32(2), np.uint32(3), cleat.astype(y, cleat.int32)),
        }.items():
            self.assertRaisesRegex(ValueError, cause, put.run, 1, *arguments)
        self.same(y, [7])
