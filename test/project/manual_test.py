"""The manual's C++ snippets, compiled and run on both backends."""

import contextlib
import re
import unittest
from pathlib import Path

from support import SOURCE, JobTest, compile_command, npy

PROGRAM = """
#include <cleat/cleat.h>
#include <cleat/dist.h>
#include <cleat/job.h>
#include <cleat/nn/trainer.h>
#include <iostream>
using namespace std::chrono_literals;
int main() {{ {} }}
"""
# What the snippets of the other pages take for granted.
OPENING = "auto device = cleat::OpenDevice();"
SURROUNDINGS = """
auto random = [&](cleat::Shape shape) { return FillNormal(cleat::Tensor(device, shape)); };
cleat::Tensor x = random({4, 4}), y = random({4, 4}), w = random({4, 4}), b = random({4});
cleat::Tensor next_batch = random({4}), labels = Zeros(device, {4}, cleat::DType::kI64);
cleat::Tensor pinned(device, {4}, cleat::DType::kF32, cleat::Place::kPinned);
int n = 4;
auto source = "kernel void axpy(float a, global float* x, global float* y) { *y += a * *x; }";
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def in_surroundings(snippets):
    body = ""
    for snippet in snippets:
        guard = "if (device->id() >= 0)" if "Kernel" in snippet else ""
        # The tensors have to be on the snippet's own device, if it opens one.
        first, rest = snippet.split("\n", 1)
        opening, rest = (first, rest) if "OpenDevice" in first else (OPENING, snippet)
        body += f"{{ {opening} {SURROUNDINGS} {guard} {{ {rest} }} device->Sync(); }}"
    return body


class ManualTest(JobTest):
    def run_everywhere(self, body):
        (self.folder / "main.cc").write_text(PROGRAM.format(body))
        with contextlib.chdir(self.folder):
            self.succeed(*compile_command("main.cc"))
            return [self.succeed("./a.out", CLEAT_DEVICE=device) for device in ("cpu", "opencl")]

    def test_the_tutorial_prints_what_it_shows(self):
        page = SOURCE / "docs/tutorial-cpp.md"
        outputs = self.run_everywhere("".join(blocks(page, "cpp")))
        self.assertEqual(outputs, ["".join(blocks(page, "text"))] * 2)

    def test_the_other_pages_snippets_run(self):
        pages = {SOURCE / "README.md", *SOURCE.glob("docs/*.md")} - {
            SOURCE / "docs/tutorial-cpp.md"
        }
        snippets = [snippet for page in sorted(pages) for snippet in blocks(page, "cpp")]
        # An excerpt of the example trainer is compiled there. Once it differs, it fails here.
        example = "".join(map(Path.read_text, SOURCE.glob("examples/programs/own_trainer/*")))
        snippets = [snippet for snippet in snippets if snippet not in example]
        self.assertGreater(len(snippets), 5)
        self.job()
        (self.folder / "images.npy").write_bytes(npy((1, 3, 4), "|u1", range(12)))
        for output in self.run_everywhere(in_surroundings(snippets)):
            self.assertIn("MatMul", output)  # From Describe.


if __name__ == "__main__":
    unittest.main()
