"""What the tests of the built programs share. CTest sets CLEAT_BUILD_DIR."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CLEAT_BUILD_DIR", SOURCE / "build/release"))


def run(*command, **variables):
    environment = {key: value for key, value in os.environ.items() if key != "CLEAT_DEVICE"}
    return subprocess.run(
        [str(part) for part in command],
        capture_output=True,
        text=True,
        env=environment | {key: str(value) for key, value in variables.items()},
        timeout=900,
        check=False,
    )


class FolderTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="cleat tést ")))

    def succeed(self, *command, **variables):
        result = run(*command, **variables)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return result.stdout
