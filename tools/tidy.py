#!/usr/bin/env python3
"""Runs clang-tidy for tools/lint.

Usage: tools/tidy.py BUILD_FOLDER MARKS_FOLDER FILE...

clang-tidy spends nearly all of its time in the headers, so files are checked in batches, joined
into one source. A batch that fails is halved, and only the findings of a file on its own count.
A file that passes leaves a mark, and is not checked again until it changes.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BATCH_SIZE = 24
# The name in a declaration that starts its line.
DECLARATION = re.compile(
    r"^(?![A-Z_]+\(|template|using \w+::|using namespace)(?=\w)[^=({;\n]*?(\w+)(?: final)?"
    r"(?:\(| =| \{|\{|;| : )",
    re.MULTILINE,
)


class Source:
    def __init__(self, path: Path, command: str | None) -> None:
        self.path = path
        self.text = path.read_text()
        self.flags = shlex.split(command.split(" -o ")[0])[1:] if command else []
        private = re.findall(r"^namespace \{$.*?^\}  // namespace$", self.text, re.M | re.S)
        self.names = set(DECLARATION.findall(self.text)) - {"namespace", "cleat"}
        self.private_names = self.names & {*DECLARATION.findall("\n".join(private)), "main"}
        self.joinable_text = self.text
        # A file with nothing public, such as a test, can move into a namespace of its own.
        whole = f" {{\n{private[0] if private else ''}\n}}  // namespace "
        if whole in self.text and "main" not in self.names:
            self.joinable_text = self.text.replace(whole, f"::file_{self.mark()}{whole}")
            self.names, self.private_names = set(), set()

    def family(self) -> object:
        """Equal for the files that may share a batch."""
        namespace = re.search(r"^namespace (\S+) \{", self.text, re.MULTILINE)
        # A macro would reach the later files, and they would hide a `using` that is not needed.
        used = re.findall(r"^ *using [\w:]+::(\w+);", self.text, re.MULTILINE)
        has_unused = any(len(re.findall(rf"\b{name}\b", self.text)) == 1 for name in used)
        if not self.flags or not namespace or has_unused or "\n#define" in self.text:
            return self.path
        return namespace[1], *self.flags

    def clashes_with(self, other: "Source") -> bool:
        return bool(self.private_names & other.names or other.private_names & self.names)

    def mark(self) -> str:
        return hashlib.sha256(f"{self.path.relative_to(ROOT)}\n{self.text}".encode()).hexdigest()


def in_batches(sources: list[Source]) -> list[list[Source]]:
    families: dict[object, list[list[Source]]] = defaultdict(list)
    for source in sources:
        family = families[source.family()]
        for batch in family:
            if len(batch) < BATCH_SIZE and not any(map(source.clashes_with, batch)):
                batch.append(source)
                break
        else:
            family.append([source])
    return sorted((batch for each in families.values() for batch in each), key=len, reverse=True)


def passes(batch: list[Source], build: Path) -> bool:
    tidy = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
    if len(batch) == 1:
        command = [*tidy, "-p", str(build), str(batch[0].path)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
        return result.returncode == 0
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as joined:
        joined.write("".join(source.joinable_text for source in batch))
        joined.flush()
        folders = {f"-iquote{source.path.parent}" for source in batch}
        command = [*tidy, joined.name, "--", *batch[0].flags, *sorted(folders)]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0


def check(batch: list[Source], build: Path, marks: Path) -> bool:
    if passes(batch, build):
        for source in batch:
            (marks / source.mark()).touch()
        return True
    halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return len(batch) > 1 and all([check(half, build, marks) for half in halves])


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    build, marks, *paths = (Path(each).resolve() for each in sys.argv[1:])
    marks.mkdir(parents=True, exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_bytes())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    sources = [Source(path, commands.get(path)) for path in paths if path.suffix == ".cc"]
    batches = in_batches([each for each in sources if not (marks / each.mark()).exists()])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda batch: check(batch, build, marks), batches))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
