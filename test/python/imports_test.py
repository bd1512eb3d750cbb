"""The package's modules import each other in one direction."""

import ast
import graphlib
import unittest

from harness import SOURCE

ROOT = SOURCE / "python"
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("cleat/**/*.py")
}


def imported(tree):
    """The package's modules that are imported anywhere in `tree`, inside functions too."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                names.add(whole if whole in MODULES or whole == "cleat._core" else node.module)
    return names & MODULES.keys()


class ImportsTest(unittest.TestCase):
    def test_there_is_no_cycle(self):
        graph = {name: imported(ast.parse(path.read_bytes())) for name, path in MODULES.items()}
        # The one exception, which only a type checker follows.
        graph["cleat._types"].remove("cleat._tensor")
        order = list(graphlib.TopologicalSorter(graph).static_order())
        self.assertLess(order.index("cleat._indexing"), order.index("cleat._tensor"))
