"""What the tests of the PyTorch device share. They run on the device that CLEAT_DEVICE names."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import torch

import cleat.torch

SOURCE = Path(__file__).parents[2]
# Nearly each new shape compiles a kernel there, so the tests try fewer.
ON_OPENCL = os.environ.get("CLEAT_DEVICE") != "cpu"


def assert_close(actual, expected, **tolerances):
    torch.testing.assert_close(actual, expected, check_device=False, **tolerances)


class Test(unittest.TestCase):
    """Is seeded, forbids fallbacks, and has a folder of its own."""

    def setUp(self):
        torch.manual_seed(0)
        cleat.torch.forbid_fallbacks()
        self.addCleanup(cleat.torch.forbid_fallbacks, False)
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def follows_the_cpu(self, compute, **tolerances):
        """`compute` takes the name of a device, and returns tensors."""
        results = []
        for device in "cleat", "cpu":
            torch.manual_seed(0)
            results.append(compute(device))
        assert_close(*results, **tolerances)

    def python(self, *arguments):
        """Runs it in the folder, and returns what it printed."""
        result = subprocess.run(
            [sys.executable, "-B", *arguments],
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=900,
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout
