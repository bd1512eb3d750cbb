"""What was written against a release, or stored with one, still works.

Each folder of test/releases is a release's, and never changes. tools/surface.py made its lists.
"""

import functools
import json
import os
import re
import shutil
import sys
import unittest

from support import BUILD, CLEAT, SOURCE, FolderTest, rows

sys.path[:0] = [str(SOURCE / "tools"), str(BUILD / "python")]
import surface  # noqa: E402

RELEASES = sorted((SOURCE / "test/releases").iterdir())


def promised(name):
    lines = [line for each in RELEASES for line in (each / name).read_text().splitlines()]
    assert len(lines) > 30, name
    return lines


class ReleasesTest(FolderTest):
    def compile(self, path):
        flags = "-std=c++20", "-fsyntax-only", f"-I{SOURCE}/include"
        self.succeed(os.environ.get("CXX", "c++"), *flags, path)

    def test_every_cpp_name_compiles(self):
        text = surface.includes() + "template <typename T> T A();\n"
        text += "using namespace cleat;\nusing nn::Batch, nn::Layer, nn::Parameter;\n"
        for line in promised("cpp.txt"):
            expression, result = line.split(" -> ")
            text += f"static_assert(std::is_convertible_v<decltype({expression}), {result}>);\n"
        (self.folder / "uses.cc").write_text(text)
        self.compile(self.folder / "uses.cc")
        for release in RELEASES:
            self.compile(release / "templates_and_subclasses.cc")

    def test_every_python_name_takes_the_arguments_that_it_took(self):
        if not (BUILD / "python/cleat").exists():
            self.skipTest("the Python package, which is optional, was not built")
        import cleat

        for name, *then in map(str.split, promised("python.txt")):
            now = surface.parameters_of(functools.reduce(getattr, name.split(".")[1:], cleat))
            kept = [each for each in now if each in then]
            self.assertEqual(kept, then, name)
            positional = then[: then.index("*")] if "*" in then else then
            self.assertEqual(now[: len(positional)], positional, name)
            for added in set(now) - set(then) if name != "cleat.Tensor" else ():
                self.assertTrue(added.endswith("=") or added.startswith("*"), f"{name}: {added}")

    def test_every_flag_and_field_is_there(self):
        self.assertEqual(set(promised("flags.txt")) - set(surface.flags(CLEAT)), set())
        self.assertEqual(set(promised("fields.txt")) - set(surface.fields()), set())

    def test_the_libraries_export_only_public_names(self):
        headers = "".join(path.read_text() for path in SOURCE.glob("include/**/*.h"))
        for library in "libcleat.so", "libcleat_nn.so":
            names = self.succeed("nm", "-DCj", "--defined-only", BUILD / library).splitlines()
            self.assertGreater(len(names), 50)
            for name in names:
                if "DeviceSpec" not in name and "device_5fspec" not in name:
                    own = re.match(r"([a-z ]+ for )?cleat::(nn::|dist::)?([A-Z]\w*)", name)
                    self.assertTrue(own and re.search(rf"\b{own[3]}\b", headers), name)

    def test_stored_files_open_whole(self):
        for release in RELEASES:
            for device in "cpu", "opencl":
                folder = shutil.copytree(release, self.folder / release.name / device)
                spec = self.succeed(CLEAT, "devices", "--device", folder / "spec.textproto")
                for line in (folder / "spec.textproto").read_text().splitlines():
                    self.assertIn(line, spec)
                # The checkpoint is from the end of the first epoch.
                job = folder / "job.textproto"
                resumed = self.succeed(
                    CLEAT, "train", job, "--resume", "--json", "--device", device
                )
                expected = json.loads((folder / "second_epoch.json").read_text())
                for key, value in expected.items():
                    self.assertAlmostEqual(rows(resumed)[0][key], value, delta=1e-4, msg=key)


if __name__ == "__main__":
    unittest.main()
