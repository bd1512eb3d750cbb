"""A wheel that bundles its libraries, as tools/try-installs has installed it."""

import importlib.util
import itertools
import re
import sys
import unittest
from pathlib import Path

from support import FolderTest

WORK = {
    "cleat": """
import cleat
for spec in "cpu", "cpu { gemm: ONEDNN } seed: 1", "opencl":
    for dtype in cleat.float32, cleat.float64:
        x = cleat.ones(300, 300, dtype=dtype, device=spec)
        assert (x @ x).mean().item() == 300
""",
    "torch": """
import torch
x = torch.ones(300, 300)
assert (x @ x).mean().item() == (x.double() @ x.double()).mean().item() == 300
assert torch.nn.functional.conv2d(torch.ones(8, 8, 32, 32), torch.ones(8, 8, 3, 3)).mean() == 72
""",
    "google.protobuf": """
from google.protobuf import struct_pb2, text_format
assert text_format.Parse("number_value: 2", struct_pb2.Value()).number_value == 2
""",
}
# What the manylinux standard lets a wheel count on.
ON_EVERY_SYSTEM = r"(ld-linux.*|lib(c|m|dl|rt|pthread|z|gcc_s|stdc\+\+))\.so"


class WheelTest(FolderTest):
    def test_it_needs_only_what_every_system_has(self):
        package = Path(importlib.util.find_spec("cleat").origin).parent
        for program in *package.glob("_core*.so"), package / "bin/cleat":
            libraries = re.findall(r"(\S+) => (.*)", self.succeed("ldd", program))
            self.assertGreater(len(libraries), 10)
            for name, path in libraries:
                self.assertTrue(str(package) in path or re.match(ON_EVERY_SYSTEM, name), name)

    def test_it_shares_a_process_in_either_order(self):
        for other in "google.protobuf", "torch":
            with self.subTest(other):
                for order in itertools.permutations([WORK["cleat"], WORK[other]]):
                    self.succeed(sys.executable, "-c", "".join(order * 2))

    def test_it_is_a_device_of_pytorch(self):
        program = """
import torch, cleat.torch
x = torch.ones(3, 3, device="cleat", requires_grad=True)
(x @ x).sum().backward()
assert cleat.torch.as_cleat(x.grad).sum().item() == 54
"""
        self.succeed(sys.executable, "-c", program, XDG_CACHE_HOME=self.folder)


if __name__ == "__main__":
    unittest.main()
