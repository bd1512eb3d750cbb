"""`cleat report`, with a stand-in for the conformance suite that fails in each way."""

import shutil
import unittest

from support import CLEAT, FolderTest, rows, run

SUITE = """#!/bin/sh
case "$*" in
  *list_tests*) printf 'On/Some.\\n'; printf '  %s/cpu  # x\\n' Passes Skips Fails Crashes Hangs ;;
  *Skips*) echo '[  SKIPPED ] 1 test.' ;;
  *Fails*) echo "/home/ada lovelace/src/some.cc:7: Failure"; exit 1 ;;
  *Crashes*) kill -SEGV $$ ;;
  *Hangs*) exec sleep 600 ;;
esac
"""


class ReportTest(FolderTest):
    def setUp(self):
        super().setUp()
        self.cleat = shutil.copy(CLEAT, self.folder)
        self.file = self.folder / "report.txt"

    def report(self, device):
        options = "--device", device, "--output", self.file, "--json"
        return run(self.cleat, "report", "--seconds", "30", "--timeout", "9", *options)

    def test_it_names_each_case_that_fails_crashes_or_hangs_and_no_folder(self):
        suite = self.folder / "cleat-conformance"
        suite.write_text(SUITE)
        suite.chmod(0o755)
        result = self.report("cpu")
        self.assertEqual(result.returncode, 1, result.stderr)
        (summary,) = rows(result.stdout)
        self.assertEqual(summary["passed"], 1)
        text = self.file.read_text()
        for words in (
            "1 conformance cases passed, and 1 did not apply",
            "On/Some.Fails: failed",
            ".../some.cc:7: Failure",
            "On/Some.Crashes: crashed with signal 11",
            "On/Some.Hangs: did not end in time",
            "gemm/128x512x784",
        ):
            self.assertIn(words, text)
        for words in "lovelace", str(self.folder), "was running":
            self.assertNotIn(words, text)

    def test_a_bad_spec_or_file_is_refused_at_once(self):
        result = self.report("cpu { thread: 1 }")
        self.assertEqual(result.returncode, 2)
        self.assertIn("thread", result.stderr)
        self.file = self.folder / "none" / "report.txt"
        self.assertIn("cannot write", self.report("cpu").stderr)


if __name__ == "__main__":
    unittest.main()
