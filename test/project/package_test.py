"""What `cmake --install` gives, used from outside the tree after the prefix has moved."""

import os
import shlex
import subprocess
import unittest

from support import BUILD, CLEAT, SOURCE, FolderTest, run

BUILDS_A_SPEC = """
#include <cleat/cleat.h>
#include <cleat/device_spec.pb.h>
#include <cstdio>
int main() {
  cleat::DeviceSpec spec;
  spec.mutable_cpu()->set_threads(3);
  std::printf("%u threads, cleat %d.%d.%d, cleat %s\\n", OpenDevice(spec)->spec().cpu().threads(),
              CLEAT_VERSION_MAJOR, CLEAT_VERSION_MINOR, CLEAT_VERSION_PATCH, CLEAT_VERSION_STRING);
}
"""


class PackageTest(FolderTest):
    def install(self):
        self.succeed("cmake", "--install", BUILD, "--prefix", self.folder / "first")
        return (self.folder / "first").rename(self.folder / "moved")

    def configure(self, finding, *flags):
        """A project that gets cleat by those lines, and links BUILDS_A_SPEC with cleat::proto."""
        (self.folder / "main.cc").write_text(BUILDS_A_SPEC)
        (self.folder / "CMakeLists.txt").write_text(
            f"cmake_minimum_required(VERSION 3.25)\nproject(mine CXX)\n{finding}\n"
            "add_executable(mine main.cc)\ntarget_link_libraries(mine PRIVATE cleat::proto)\n"
        )
        return run("cmake", "-GNinja", "-S", self.folder, "-B", self.folder / "build", *flags)

    def check_spec_program(self, program, **variables):
        version = self.succeed(CLEAT, "--version").strip()
        self.assertEqual(self.succeed(program, **variables), f"3 threads, {version}, {version}\n")

    def test_the_proto_component_brings_protocol_buffers(self):
        finding = "find_package(cleat REQUIRED COMPONENTS nn proto)"
        root = f"-Dcleat_ROOT={self.install()}"
        refused = self.configure(finding, root, "-DCMAKE_DISABLE_FIND_PACKAGE_Protobuf=ON")
        self.assertIn("cleat::proto needs Protocol Buffers", refused.stderr)
        result = self.configure(finding, root, "-DCMAKE_DISABLE_FIND_PACKAGE_Protobuf=OFF")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.succeed("cmake", "--build", self.folder / "build")
        self.check_spec_program(self.folder / "build/mine")

    def test_a_parent_project_has_the_proto_target_too(self):
        result = self.configure(f'add_subdirectory("{SOURCE}" cleat)', "-DCLEAT_USE_MPI=OFF")
        self.assertEqual(result.returncode, 0, result.stderr)
        # All but building the library again, which tools/try-installs does.
        ninja = "ninja", "-C", self.folder / "build"
        self.succeed(*ninja, "CMakeFiles/mine.dir/main.cc.o")
        self.assertIn("libprotobuf", self.succeed(*ninja, "-t", "commands", "-s", "mine"))

    def test_pkg_config_gives_the_flags(self):
        prefix = self.install()
        folder = next(prefix.rglob("pkgconfig"))
        path = f"{folder}:{os.environ.get('PKG_CONFIG_PATH', '')}"

        def flags(name):
            # As bytes, since pkgconf puts a backslash before each byte of a letter beyond ASCII.
            command = "pkg-config", "--cflags", "--libs", name
            output = subprocess.check_output(command, env=os.environ | {"PKG_CONFIG_PATH": path})
            words = shlex.split(output.decode("latin-1"))
            return [os.fsdecode(word.encode("latin-1")) for word in words]

        def own_flags(name):
            return {flag for flag in flags(name) if flag[:2] not in ("-I", "-L")}

        self.assertEqual(own_flags("cleat-dist"), {"-lcleat"})
        self.assertEqual(own_flags("cleat-nn"), {"-lcleat_nn", "-lcleat"})
        self.assertEqual(own_flags("cleat-singa"), {"-DUSE_OPENCL", "-lcleat"})
        source, program = self.folder / "main.cc", self.folder / "mine"
        source.write_text(BUILDS_A_SPEC)
        compiler = os.environ.get("CXX", "c++"), "-std=c++20"
        self.succeed(*compiler, source, "-o", program, *flags("cleat-proto"))
        self.check_spec_program(program, LD_LIBRARY_PATH=folder.parent)

    def test_the_examples_build_and_run_against_the_installed_package(self):
        prefix = self.install()
        self.assertIn("opencl:0", self.succeed(prefix / "bin/cleat", "devices"))
        conformance = prefix / "bin/cleat-conformance", "--device", "cpu", "--label"
        self.assertIn(
            "[       OK ]", self.succeed(*conformance, "two_devices", "--label", "lone_work_items")
        )
        self.assertIn("no test has the label avx", run(*conformance, "avx").stderr)

        build = self.folder / "build"
        examples = prefix / "share/cleat/examples/programs"
        flags = f"-Dcleat_ROOT={prefix}", "-DCMAKE_DISABLE_FIND_PACKAGE_Protobuf=ON"
        self.succeed("cmake", "-GNinja", "-S", examples, "-B", build, *flags)
        self.succeed("cmake", "--build", build)
        programs = {path.stem: path for path in examples.glob("*.cc")}
        programs |= {path.parent.name: path for path in examples.glob("*/main.cc")}
        self.assertIn("own_trainer", programs)
        for name, source in programs.items():
            # Each example ends with a comment that says what it prints.
            expected = source.read_text().split("// Prints: ")[1].strip()
            for device in "cpu", "opencl":
                with self.subTest(name, device=device):
                    output = self.succeed(build / name, CLEAT_DEVICE=device)
                    self.assertEqual(output.strip(), expected)


if __name__ == "__main__":
    unittest.main()
