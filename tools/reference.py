#!/usr/bin/env python3
"""Prints docs/reference-python.md, from the docstrings of the package that Python finds."""

import ast
import inspect
import itertools
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import cleat

HEAD = """\
# Python reference

Made by `tools/reference.py` from the docstrings. The package's annotations have the types.
The [tutorial](tutorial-python.md) says how the parts fit, and where they differ from PyTorch.

Wherever there is a `device`, a `Device` or its spec will do. `shape, *more` is a sequence or
several numbers. `out` is a tensor to write into, which takes no part in gradients."""

GROUPS = {
    "_devices": "Devices",
    "_exchange": "Arrays of other libraries",
    "_creation": "New tensors",
    "_dtypes": "Types",
    "_core": "Elementwise functions and matmul",
    "_functions": "Reductions and choices",
    "_manipulation": "Shapes",
    "autograd": "Gradients and mixed precision",
    "_files": "Files",
    "_errors": "Exceptions",
}
REGROUPED = {
    **dict.fromkeys(["clip", "positive", "reciprocal", "square"], "_core"),
    "devices": "_devices",
    "tune": "_devices",
    "manual_seed": "_devices",
    "is_grad_enabled": "autograd",
    "autocast": "autograd",
}


def parameters(function: Any) -> str:
    """Without annotations."""
    if not hasattr(function, "__nb_signature__"):
        signature = inspect.signature(function)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        text = str(inspect.Signature(bare))
    else:
        source, _, defaults = function.__nb_signature__[0]
        source = re.sub(
            r"\\(=?)(\d+)", lambda at: (str if at[1] else repr)(defaults[int(at[2])]), source
        )
        definition = ast.parse(f"def any{source[source.index('('):]}: ...").body[0]
        assert isinstance(definition, ast.FunctionDef)
        for node in ast.walk(definition):
            if isinstance(node, ast.arg):
                node.annotation = None
        text = f"({ast.unparse(definition.args)})"
    return re.sub(r"^\(self(, /)?(, )?", "(", text)


def prose(member: Any) -> str:
    signatures = getattr(member, "__nb_signature__", None)
    text = signatures[0][1] if signatures else inspect.getdoc(member)
    return " ".join((text or "").split())


def table(members: list[tuple[str, Any]]) -> Iterator[str]:
    yield "\n| Name | Meaning |\n|---|---|"
    for name, member in members:
        is_exception = inspect.isclass(member) and issubclass(member, Exception)
        if callable(member) and not is_exception:
            name += parameters(member.__init__ if inspect.isclass(member) else member)
        if not prose(member):
            raise SystemExit(f"{name} has no docstring")
        cells = f"`{name.replace('(*args, **kwargs)', '()')}`", prose(member)
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def own_members(kind: type) -> list[tuple[str, Any]]:
    """Those that no public base class has."""
    bases = list(
        itertools.takewhile(
            lambda base: base is kind or base.__module__ == "cleat._core", kind.__mro__
        )
    )
    inherited = {name for base in kind.__mro__[1:] if base not in bases for name in vars(base)}
    names = [name for base in reversed(bases) for name in vars(base) if name not in inherited]
    members = [(name, getattr(kind, name)) for name in names if name[0] != "_"]
    return [
        (name, member)
        for name, member in members
        if (callable(member) or isinstance(member, property)) and name != "forward"
    ]


def section(module: ModuleType) -> Iterator[str]:
    yield f"\n## {module.__name__}\n\n{prose(module)}"
    members = [(name, getattr(module, name)) for name in module.__all__]
    members = [(name, each) for name, each in members if not inspect.ismodule(each)]
    named = [(name, each) for name, each in members if callable(each) and each.__name__ == name]
    classes = [(name, each) for name, each in named if inspect.isclass(each) and own_members(each)]
    rest = [pair for pair in named if pair not in classes]
    if values := [f"`{name}`" for name, each in members if name not in dict(named)]:
        yield f"\nTypes, constants and PyTorch's spellings: {', '.join(values)}."
    if module is not cleat:
        yield from table(rest) if rest else ()
    for group, title in GROUPS.items() if module is cleat else ():
        yield f"\n### {title}"
        yield from table([(name, each) for name, each in rest if group_of(name, each) == group])
    for name, kind in classes:
        is_made = name not in ("Tensor", "dtype") and "__init__" in vars(kind)
        call = parameters(kind.__init__).replace("(*args, **kwargs)", "") if is_made else ""
        yield f"\n### `{name}{call}`\n\n{prose(kind)}"
        yield from table(own_members(kind))


def group_of(name: str, member: Any) -> str:
    module = "_errors" if member.__module__ == "cleat" else member.__module__.split(".")[1]
    return REGROUPED.get(name, module)


def main() -> None:
    nn, optim = cleat.nn, cleat.optim
    print(HEAD)
    modules = cleat, cleat.autograd, nn, nn.functional, nn.init, nn.utils, optim, optim.lr_scheduler
    for module in (*modules, cleat.utils.data, cleat.dist, cleat.job):
        print("\n".join(section(module)))


if __name__ == "__main__":
    main()
