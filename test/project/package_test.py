"""What `cmake --install` gives, used from outside the tree after the prefix has moved."""

import unittest

from support import BUILD, SOURCE, FolderTest


class PackageTest(FolderTest):
    def test_the_examples_build_and_run_against_the_installed_package(self):
        self.succeed("cmake", "--install", BUILD, "--prefix", self.folder / "first")
        prefix = (self.folder / "first").rename(self.folder / "moved")
        self.assertIn("opencl:0", self.succeed(prefix / "bin/cleat", "devices"))
        self.succeed(prefix / "bin/cleat-conformance", "--device", "cpu", "--gtest_filter=*Copy*")

        build = self.folder / "build"
        examples = prefix / "share/cleat/examples/programs"
        self.succeed("cmake", "-GNinja", "-S", examples, "-B", build, f"-Dcleat_ROOT={prefix}")
        self.succeed("cmake", "--build", build)
        programs = list(SOURCE.glob("examples/programs/*.cc"))
        self.assertTrue(programs)
        for source in programs:
            # Each example ends with a comment that says what it prints.
            expected = source.read_text().split("// Prints: ")[1].strip()
            for device in "cpu", "opencl":
                with self.subTest(source.name, device=device):
                    output = self.succeed(build / source.stem, CLEAT_DEVICE=device)
                    self.assertEqual(output.strip(), expected)


if __name__ == "__main__":
    unittest.main()
