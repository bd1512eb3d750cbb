"""Each layer includes only those below it, as docs/architecture.md lists them."""

import re
import unittest

from support import BUILD, SOURCE

USES = {
    "base": [],
    "memory": ["base"],
    "ir": ["memory"],
    "device": ["ir"],
    "cpu": ["device"],
    "opencl": ["device"],
    "platform": ["cpu", "opencl"],
    "ops": ["device"],
    "tensor": ["ops"],
    "nn": ["tensor"],
    "dist": ["tensor"],
    "job": ["nn", "dist", "platform"],
}
# The rest of cleat/ops/ and cleat/nn/ belong to the layers of those names.
PUBLIC_HEADERS = {
    "base": "error log dtype shape thread_context version device_spec.pb tuning.pb",
    "memory": "block",
    "ir": "ops/expr",
    "device": "device context kernel_argument stream sequence recording routine",
    "cpu": "cpp_cpu",
    "opencl": "opencl_device kernel",
    "platform": "platform tune",
    "ops": "ops",
    "tensor": "tensor functions images transformers files mirror group fault_watch",
    "dist": "dist",
    "job": "job job.pb",
}
LAYER_OF = {
    f"cleat/{name}.h": layer for layer, names in PUBLIC_HEADERS.items() for name in names.split()
}
# These show that the public API is whole: beside it, they may include only the folders named here.
PRIVATE_FOLDERS_OF = {
    "src/tensor": ["base", "tensor"],
    "src/nn": [],
    "src/job": ["base", "job"],
    "tools/cleat": [],
    "python": [],
}


def reachable(layer):
    return {layer}.union(*(reachable(used) for used in USES[layer]))


def sources(folder):
    return [path for path in (SOURCE / folder).rglob("*") if path.suffix in (".h", ".cc")]


def includes(path, opener='"'):
    return re.findall(rf'^#include {opener}([^">]+)', path.read_text(), re.MULTILINE)


def layer_of(header):
    if header.startswith("cleat/"):
        return LAYER_OF.get(header) or header.split("/")[1]
    return header.split("/")[0] if "/" in header else "nn"


class LayersTest(unittest.TestCase):
    def test_includes_point_downwards(self):
        paths = sources("src") + sources("include/cleat")
        self.assertGreater(len(paths), 50)
        for path in paths:
            name = path.relative_to(SOURCE).as_posix().split("/", 1)[1]
            if name == "cleat/cleat.h":
                continue
            for header in includes(path):
                self.assertIn(layer_of(header), reachable(layer_of(name)), f"{name}: {header}")

    def test_the_upper_layers_stand_on_the_public_api(self):
        for folder, allowed in PRIVATE_FOLDERS_OF.items():
            self.assertTrue(sources(folder), folder)
            for path in sources(folder):
                for header in includes(path) + includes(path, "<"):
                    top = header.split("/")[0]
                    is_private = top != header and (SOURCE / "src" / top).is_dir()
                    self.assertFalse(is_private and top not in allowed, f"{path}: {header}")
                    self.assertNotIn("..", header, path)

    def test_the_example_trainer_stands_on_the_ops_alone(self):
        headers = {
            header
            for path in sources("examples/programs/own_trainer")
            for header in includes(path, "<")
            if header.startswith("cleat/")
        }
        self.assertEqual({layer_of(header) for header in headers}, {"ops", "device", "platform"})

    def test_public_headers_need_only_the_standard_library(self):
        for path in sources("include"):
            for header in includes(path, "<"):
                self.assertRegex(header, r"^[a-z_]+$", path)
            for header in includes(path):
                places = SOURCE / "include" / header, BUILD / "generated" / header
                self.assertTrue(any(place.exists() for place in places), f"{path}: {header}")


if __name__ == "__main__":
    unittest.main()
