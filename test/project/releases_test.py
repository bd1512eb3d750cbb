"""What was written against a release, or stored with one, still works.

Each folder of test/releases is a release's, and never changes. Its manual/ has the code blocks of
that release's pages; test/python/manual_test.py runs those in Python.
"""

import contextlib
import json
import re
import shlex
import shutil
import unittest

from manual_test import PROGRAM, blocks, in_surroundings
from support import BUILD, CLEAT, SOURCE, FolderTest, compile_command, idx, npy, rows, run

PUBLIC_NAME = r"([a-z ]+ for )?cleat::(ops::|nn::|dist::|job::)?([A-Z]\w*)"
RELEASES = sorted((SOURCE / "test/releases").iterdir())


def fields_in(folder):
    """For each message and enum, the type and name that each number has. None if it is reserved."""
    fields = {}
    for path in folder.glob("proto/cleat/*.proto"):
        scopes = [""]
        for statement in re.findall(r"[^;{}]*[;{}]", re.sub("//.*", "", path.read_text())):
            words = re.findall(r"[\w.]+", re.sub(r'\[.*\]|".*"', "", statement))
            if statement.endswith("{"):
                scopes.append(scopes[-1] + ("" if words[0] == "oneof" else f".{words[1]}"))
                fields.setdefault(scopes[-1], {})
            elif statement.endswith("}"):
                scopes.pop()
            elif words[:1] == ["reserved"]:
                for first, last in re.findall(r"(\d+)(?: to (\d+))?", " ".join(words)):
                    fields[scopes[-1]] |= dict.fromkeys(range(int(first), int(last or first) + 1))
            elif scopes[-1] and words[-1].isdigit():
                fields[scopes[-1]][int(words[-1])] = ["", *words][-3:-1]
    return fields


def resolve(fields, scope, name):
    """A type's full name, from the innermost scope that has it. A scalar's stays as it is."""
    while scope and f"{scope}.{name}" not in fields:
        scope = scope.rpartition(".")[0]
    return f"{scope}.{name}" if f"{scope}.{name}" in fields else name


class ReleasesTest(FolderTest):
    def test_the_cpp_of_its_manual_and_examples_runs(self):
        for release in RELEASES:
            tutorial = release / "manual/tutorial-cpp.md"
            pages = sorted(set(release.glob("manual/*.md")) - {tutorial})
            snippets = [snippet for page in pages for snippet in blocks(page, "cpp")]
            self.assertGreater(len(snippets), 5)
            # All in one program, which is quickest to compile.
            functions, body = "", f"{{ {''.join(blocks(tutorial, 'cpp'))} }}"
            expected = "".join(blocks(tutorial, "text"))
            for path in sorted(release.glob("examples/programs/*.cc")):
                code, printed = path.read_text().split("}\n// Prints: ")
                functions += code.replace("int main(", f"int {path.stem}(") + "return 0; }\n"
                body += f"{path.stem}();"
                expected += printed
            program = functions + PROGRAM.format(body + in_surroundings(snippets))
            (self.folder / "main.cc").write_text(program)
            with contextlib.chdir(self.folder):
                self.succeed(*compile_command("-DUSE_OPENCL", "main.cc", "-lOpenCL"))
                output = self.succeed("./a.out", CLEAT_DEVICE="cpu")
            self.assertEqual(output.split()[: len(expected.split())], expected.split())
            self.assertIn("MatMul", output[len(expected) :])  # From Describe.

    def lay_out_for_commands(self, release, folder):
        """The files that the manual's commands name, with a few samples for data."""
        shutil.copytree(release / "examples/jobs", folder / "examples/jobs")
        for prefix in "train", "t10k":
            (folder / f"{prefix}-images-idx3-ubyte").write_bytes(idx((2, 28, 28), [7] * 2 * 784))
            (folder / f"{prefix}-labels-idx1-ubyte").write_bytes(idx((2,), [0, 9]))
        (folder / "images.npy").write_bytes(npy((1, 28, 28), "|u1", [7] * 784))
        (folder / "computers").write_text("A wise man reads.\n" * 40)
        for job in folder.glob("examples/jobs/*"):
            job.write_text(re.sub(r"/usr/share/\w+/[\w-]+", str(folder), job.read_text()))
        shutil.copy(folder / "examples/jobs/mlp.textproto", folder / "job.textproto")
        (folder / "shared").mkdir()

    def test_the_commands_of_its_manual_run(self):
        no_drivers = self.folder / "no drivers"
        no_drivers.mkdir()
        for release in RELEASES:
            folder = self.folder / release.name
            self.lay_out_for_commands(release, folder)
            script = "".join("".join(blocks(page, "sh")) for page in release.glob("manual/*.md"))
            # Without their launchers, and without the synopses, which have options in brackets.
            commands = re.findall(r"\bcleat ([a-z][^[>\n]*)(?:>.*)?$", script, re.MULTILINE)
            self.assertGreater(len(commands), 15)
            for command in commands:
                words = shlex.split(command.replace("/shared/", "shared/"), comments=True)
                # These take minutes, so they only get as far as finding that there is no GPU.
                is_long = words[0] in ("bench", "tune")
                devices = dict.fromkeys(["cpu", "gpu"], "gpu" if is_long else "cpu")
                words = [devices.get(word, word) for word in words]
                with self.subTest(command), contextlib.chdir(folder):
                    result = run(CLEAT, *words, OCL_ICD_VENDORS=no_drivers, OCL_ICD_FILENAMES="")
                    self.assertEqual(result.returncode, int(is_long), result.stderr)
                    self.assertIn("No OpenCL driver" if is_long else "", result.stderr)

    def test_no_field_number_is_reused(self):
        now = fields_in(SOURCE)
        for release in RELEASES:
            then = fields_in(release)
            # Types are followed from the files' messages, since their own names may change.
            pairs = [(name, name) for name in then if name.count(".") == 1]
            for old, new in pairs:
                for number, field in then[old].items():
                    self.assertIn(number, now[new], f"{new} must reserve {number}")
                    if now[new][number] is None:
                        continue
                    kind, name = now[new][number]
                    self.assertEqual(name, field and field[1], f"{new} reuses {number}")
                    types = resolve(then, old, field[0]), resolve(now, new, kind)
                    if types[0] not in then:
                        self.assertEqual(*types, f"{new}.{name}")
                    elif types not in pairs:
                        pairs.append(types)
            self.assertEqual({old for old, _ in pairs}, set(then))

    def test_the_libraries_export_only_public_names(self):
        headers = "".join(path.read_text() for path in SOURCE.glob("include/**/*.h"))
        for library in "libcleat.so", "libcleat_nn.so", "libcleat_job.so":
            names = self.succeed("nm", "-DCj", "--defined-only", BUILD / library).splitlines()
            self.assertGreater(len(names), 5)
            for name in names:
                if "DeviceSpec" not in name and "device_5fspec" not in name:
                    own = re.match(PUBLIC_NAME, name)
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
