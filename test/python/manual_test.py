"""The manual's Python snippets, today's and each release's, and its reference."""

import contextlib
import doctest
import re

import cleat
from harness import SOURCE, Test


class ManualTest(Test):
    def test_every_snippet_prints_what_it_shows(self):
        if len(cleat.devices()) < 2:
            self.skipTest("there is no OpenCL device")
        attempted = 0
        released = SOURCE.glob("test/releases/*/manual/*.md")
        for page in SOURCE / "README.md", *SOURCE.glob("docs/*.md"), *released:
            unrun = page.read_text().replace("```python\nimport torch, cleat.torch", "")
            self.assertNotIn("```python", unrun, "only pycon blocks are run, and PyTorch's")
            if page.name == "pytorch.md":  # test/torch runs it, in a process of its own.
                continue
            with contextlib.chdir(self.folder()):
                result = doctest.testfile(
                    str(page), False, optionflags=doctest.ELLIPSIS, verbose=False
                )
            self.assertEqual(result.failed, 0, page)
            attempted += result.attempted
        self.assertGreater(attempted, 30)

    def test_the_reference_is_current_and_has_every_name(self):
        code = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
        page = (SOURCE / "docs/reference-python.md").read_text()
        printed = self.script(code, SOURCE / "tools/reference.py")
        self.assertEqual(printed, page.strip(), "run tools/reference.py")
        for name in *cleat.__all__, *cleat.nn.__all__, *cleat.optim.__all__:
            self.assertTrue(re.search(rf"[`.]{name}\b", page), name)
