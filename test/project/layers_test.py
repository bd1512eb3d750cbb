"""Each layer includes only those below it, as docs/architecture.md lists them."""

import re
import unittest

from support import SOURCE

USES = {
    "base": [],
    "memory": ["base"],
    "ir": ["memory"],
    "device": ["ir"],
    "cpu": ["device"],
    "opencl": ["device"],
    "platform": ["cpu", "opencl"],
    "tensor": ["device"],
    "nn": ["tensor"],
    "dist": ["tensor"],
}
PUBLIC_HEADERS = {
    "base": "error log dtype shape device_spec.pb tuning.pb",
    "memory": "block",
    "device": "device context kernel_argument stream sequence",
    "cpu": "cpp_cpu",
    "opencl": "opencl_device kernel",
    "platform": "platform",
    "tensor": "tensor functions images transformers files mirror group fault_watch",
    "dist": "dist",
}
LAYER_OF = {
    f"cleat/{name}.h": layer for layer, names in PUBLIC_HEADERS.items() for name in names.split()
}


def reachable(layer):
    return {layer}.union(*(reachable(used) for used in USES[layer]))


def includes(path, opener):
    return re.findall(rf'^#include {opener}([^">]+)', path.read_text(), re.MULTILINE)


def layer_of(header):
    if header.startswith("cleat/"):
        return "nn" if header.startswith("cleat/nn/") else LAYER_OF[header]
    return header.split("/")[0] if "/" in header else "nn"


class LayersTest(unittest.TestCase):
    def test_includes_point_downwards(self):
        sources = [*SOURCE.glob("src/*/**/*.*"), *SOURCE.glob("include/cleat/**/*.h")]
        self.assertGreater(len(sources), 50)
        for path in sources:
            name = path.relative_to(SOURCE).as_posix().split("/", 1)[1]
            if name == "cleat/cleat.h":
                continue
            for header in includes(path, '"'):
                self.assertIn(layer_of(header), reachable(layer_of(name)), f"{name}: {header}")

    def test_nn_uses_only_the_public_api(self):
        for path in SOURCE.glob("src/nn/*"):
            for header in includes(path, '"'):
                self.assertTrue(header.startswith("cleat/") or (path.parent / header).exists())

    def test_public_headers_need_only_the_standard_library(self):
        for path in SOURCE.glob("include/**/*.h"):
            for header in includes(path, "<"):
                self.assertRegex(header, r"^[a-z_]+$", path)
            for header in includes(path, '"'):
                self.assertTrue((SOURCE / "include" / header).exists(), f"{path}: {header}")


if __name__ == "__main__":
    unittest.main()
