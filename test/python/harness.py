"""What the tests of the Python package share. They run on every device, or on CLEAT_DEVICE's."""

import functools
import os
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path

import numpy as np

import cleat

SOURCE = Path(__file__).resolve().parents[2]
SPECS = (
    [os.environ["CLEAT_DEVICE"]]
    if os.environ.get("CLEAT_DEVICE")
    else [info.spec for info in cleat.devices()]
)

try:
    import torch
except ModuleNotFoundError:
    torch = None

needs_torch = unittest.skipIf(torch is None, "PyTorch, an optional download, is not installed")


def on(kinds):
    """Runs a test with `device` set to each device of these types."""

    def decorate(test):
        @functools.wraps(test)
        def run(self):
            devices = [each for each in map(cleat.Device, SPECS) if each.type in kinds]
            if not devices:
                self.skipTest(f"there is no {kinds[0]} device")
            for device in devices:
                with self.subTest(device=str(device)):
                    test(self, device)

        return run

    return decorate


on_every_device = on(["cpu", "opencl"])
on_opencl = on(["opencl"])


def random(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-3, 3, shape).astype(dtype)


def descend(optimizer, *terms):
    """One step against the gradient of the sum of these."""
    optimizer.zero_grad()
    sum(each.sum() for each in terms).backward()
    optimizer.step()


class Test(unittest.TestCase):
    def folder(self):
        directory = tempfile.TemporaryDirectory(prefix="cleat tést ")
        self.addCleanup(directory.cleanup)
        return Path(directory.name)

    def same(self, actual, expected, tolerance=0, message=""):
        """In shape and values, and in type if `expected` is an array."""
        self.assertIsInstance(actual, cleat.Tensor, message)
        if hasattr(expected, "dtype"):
            self.assertEqual(actual.dtype.name, str(expected.dtype).split(".")[-1], message)
        values = np.asarray(expected.detach() if hasattr(expected, "detach") else expected)
        self.assertEqual(actual.shape, values.shape, message)
        np.testing.assert_allclose(actual.numpy(), values, tolerance, tolerance, err_msg=message)

    def script(self, code, *arguments, status=0):
        """Runs `code` in a new interpreter, and returns what it printed."""
        command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        self.assertEqual((result.returncode, result.stderr), (status, ""), result.stdout)
        return result.stdout.strip()
