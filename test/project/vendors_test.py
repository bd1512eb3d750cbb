"""What the owner of an AMD or Intel GPU is told. PoCL passes for one, through vendors/layer.cc."""

import os
import re
import unittest

from support import BUILD, CLEAT, FolderTest, rows, run


def posing_as(gpu, flags=""):
    return {
        "OPENCL_LAYERS": str(BUILD / "libcleat_vendor_layer.so"),
        "OCL_ICD_VENDORS": "/etc/OpenCL/vendors/pocl.icd",
        "CLEAT_PRETEND_TO_BE": gpu,
        "POCL_WORK_GROUP_METHOD": "loops",
        "POCL_EXTRA_BUILD_FLAGS": f"-cl-opt-disable {flags}",
    }


class VendorsTest(FolderTest):
    def cleat(self, gpu, *arguments, flags=""):
        ratings = self.folder / "ratings"
        spec = f'opencl {{ built_in_tuning: false program_cache: "" ratings: "{ratings}" }}'
        result = run(CLEAT, *arguments, "--device", spec, "--json", **posing_as(gpu, flags))
        self.assertEqual(result.returncode, 0, result.stderr)
        return result

    def notes(self, gpu, **options):
        return "\n".join(rows(self.cleat(gpu, "devices", **options).stdout)[0]["notes"])

    def test_a_gpu_without_matrix_units_is_told_what_they_need(self):
        self.assertIn("WMMA needs RDNA 3 or 4", self.notes("rdna2"))
        self.assertIn("DPAS needs the extension", self.notes("uhd"))

    def test_matrix_units_that_would_lose_small_f16_are_not_given_any(self):
        self.assertIn("f16's subnormal numbers", self.notes("cdna2"))
        self.assertNotIn("subnormal", self.notes("cdna"))
        case = "--device", "opencl", "--gtest_filter=*SubnormalF16*"
        result = run(BUILD / "cleat-conformance", *case, **posing_as("cdna2"))
        self.assertIn("[  PASSED  ] 1 test", result.stdout)

    def test_an_integrated_gpu_leaves_memory_to_the_host(self):
        [device] = rows(self.cleat("uhd", "devices").stdout)
        limit = int(re.search(r'memory_limit: "(\d+) MiB"', device["full_spec"])[1]) << 20
        host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.assertTrue(0 < limit <= host * 3 // 4, limit)
        self.assertIn("map_transfers: true", device["full_spec"])

    def test_matrix_units_are_used_only_once_they_have_proved_faster(self):
        self.assertIn("TENSOR_CORES are not used", self.notes("cdna"))
        bench = "bench", "gemm", "--shape", "64x64x64", "--precision", "bf16"
        self.assertEqual(self.cleat("cdna", *bench).stderr.count("timing kernels"), 1)
        were_faster = "MFMA" in (self.folder / "ratings").read_text()
        self.assertEqual("TENSOR_CORES are not used" in self.notes("cdna"), not were_faster)
        self.assertNotIn("timing kernels", self.cleat("cdna", *bench).stderr)

    def test_matrix_units_that_do_not_build_give_way_quietly(self):
        spoiled = {"flags": "-Dload_line="}
        self.assertRegex(
            self.notes("rdna3", **spoiled), "no TENSOR_CORES: .*WMMA.* failed its check"
        )
        bench = "bench", "gemm", "--shape", "64x64x64", "--precision", "bf16"
        self.assertNotIn("warning: passing", self.cleat("rdna3", *bench, **spoiled).stderr)
        self.assertNotIn("WMMA", (self.folder / "ratings").read_text())


if __name__ == "__main__":
    unittest.main()
