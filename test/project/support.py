"""What the tests of the built programs share. CTest sets CLEAT_BUILD_DIR."""

import array
import gzip
import json
import os
import random
import resource
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CLEAT_BUILD_DIR", SOURCE / "build/release"))
CLEAT = BUILD / "cleat"
JOB = """data { directory: "data" divide_by: 255 }
layers { flatten {} }
layers { linear { outputs: 8 } }
layers { relu {} }
layers { linear { outputs: 3 } }
optimizer { learning_rate: 0.05 schedule: COSINE }
batch_size: 32
epochs: 4
device { cpu {} seed: 1 }
"""


def run(*command, **variables):
    environment = {key: value for key, value in os.environ.items() if key != "CLEAT_DEVICE"}
    return subprocess.run(
        [str(part) for part in command],
        capture_output=True,
        text=True,
        errors="backslashreplace",
        env=environment | {key: str(value) for key, value in variables.items()},
        timeout=900,
        check=False,
    )


def compile_command(*arguments):
    """Builds a program against the build tree, unoptimised."""
    includes = f"-I{SOURCE}/include", f"-I{BUILD}/generated"
    libraries = f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lcleat", "-lcleat_nn", "-lcleat_job"
    return os.environ.get("CXX", "c++"), "-std=c++20", *includes, *arguments, *libraries


class FolderTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="cleat tést ")))

    def succeed(self, *command, **variables):
        result = run(*command, **variables)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return result.stdout


def rows(output):
    return [json.loads(line) for line in output.splitlines()]


def tensors(path):
    """The bytes of each tensor in a safetensors file."""
    contents = path.read_bytes()
    start = 8 + struct.unpack("<Q", contents[:8])[0]
    header = json.loads(contents[8:start])
    header.pop("__metadata__", None)
    return {k: contents[start:][slice(*entry["data_offsets"])] for k, entry in header.items()}


def idx(shape, values):
    return struct.pack(f">2xBB{len(shape)}I", 8, len(shape), *shape) + bytes(values)


def npy(shape, kind, values, by_columns=False):
    header = repr({"descr": kind, "fortran_order": by_columns, "shape": shape}).encode()
    elements = array.array({"|u1": "B", "<f4": "f", "<f8": "d", "<i8": "q"}[kind], values)
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + elements.tobytes()


def safetensors(arrays):
    """From a shape and the values, in f32, for each name."""
    header, elements = {}, b""
    for name, (shape, values) in arrays.items():
        span = [len(elements), len(elements) + 4 * len(values)]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": span}
        elements += array.array("f", values).tobytes()
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + elements


def limited(kind, size):
    return lambda: resource.setrlimit(kind, (size, size))


class JobTest(FolderTest):
    """With a small data set, for JOB."""

    def setUp(self):
        super().setUp()
        self.data = self.folder / "data"
        self.data.mkdir()
        generator = random.Random(0)
        for prefix, count in ("train", 300), ("t10k", 50):
            # The class is the row of the image that is bright.
            labels = [generator.randrange(3) for _ in range(count)]
            pixels = [
                generator.randrange(100) + 150 * (i // 4 == label)
                for label in labels
                for i in range(12)
            ]
            images = gzip.compress(idx((count, 3, 4), pixels))
            (self.data / f"{prefix}-images-idx3-ubyte.gz").write_bytes(images)
            (self.data / f"{prefix}-labels-idx1-ubyte").write_bytes(idx((count,), labels))

    def job(self, text=JOB):
        path = self.folder / "job.textproto"
        path.write_text(text)
        return path

    def train(self, *arguments):
        return rows(self.succeed(CLEAT, "train", "--json", *arguments))

    def fail_with(self, status, parts, *arguments, **variables):
        result = run(CLEAT, *arguments, **variables)
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        for part in parts:
            self.assertIn(str(part), result.stderr)
