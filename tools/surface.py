#!/usr/bin/env python3
"""Records what a release promises to programs: its C++ and Python names, flags and spec fields.

Run it once for each release, into a new folder of test/releases. It needs clang, and the package
on Python's path. test/project/releases_test.py holds every later version to those lists.
"""

import argparse
import importlib
import inspect
import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parents[1]
Node = dict[str, Any]


def includes() -> str:
    headers = sorted((SOURCE / "include").glob("cleat/**/*.h"))
    return "".join(f"#include <{each.relative_to(SOURCE / 'include')}>\n" for each in headers)


def uses_of_function(node: Node, scope: str) -> Iterator[str]:
    """A call with every argument, and one without those that have defaults."""
    parameters = [each for each in node.get("inner", []) if each["kind"] == "ParmVarDecl"]
    signature = node["type"]["qualType"]
    result, callee = signature.split("(")[0].strip(), f"{scope}::{node['name']}"
    if node["kind"] == "CXXConstructorDecl":
        result, callee = f"{scope}*", f"new {scope}"
    elif node["kind"] != "FunctionDecl" and node.get("storageClass") != "static":
        const = "const " if signature.endswith("const") else ""
        callee = f"A<{const}{scope}&>().{node['name']}"
    for count in sorted({len(parameters), sum("init" not in each for each in parameters)}):
        arguments = ", ".join(f"A<{each['type']['qualType']}>()" for each in parameters[:count])
        yield f"{callee}({arguments}) -> {result}"


def uses(parent: Node, scope: str) -> Iterator[str]:
    """Lines of the form "EXPRESSION -> TYPE", in which A<T>() is any T."""
    is_public = parent.get("tagUsed") != "class"
    callables = ["FunctionDecl", "CXXMethodDecl"]
    if not parent.get("definitionData", {}).get("isAbstract"):
        callables.append("CXXConstructorDecl")
    for node in parent.get("inner", []):
        kind, name = node["kind"], node.get("name", "")
        if kind == "AccessSpecDecl":
            is_public = node["access"] == "public"
        if not is_public or node.get("isImplicit") or node.get("explicitlyDeleted"):
            continue
        if kind in ("NamespaceDecl", "EnumDecl") and name != "internal":
            yield from uses(node, f"{scope}::{name}")
        elif kind == "CXXRecordDecl" and node.get("completeDefinition"):
            yield f"sizeof({scope}::{name}) -> size_t"
            for base in node.get("bases", []):
                yield f"A<{scope}::{name}*>() -> {base['type']['qualType']}*"
            yield from uses(node, f"{scope}::{name}")
        elif kind in ("EnumConstantDecl", "VarDecl", "FieldDecl"):
            owner = f"A<{scope}&>()." if kind == "FieldDecl" else f"{scope}::"
            yield f"{owner}{name} -> {node['type']['qualType']}"
        elif kind == "TypeAliasDecl":
            yield f"A<{node['type']['qualType']}>() -> {scope}::{name}"
        elif kind in callables and "parentDeclContextId" not in node:
            yield from uses_of_function(node, scope)


def cpp() -> Iterator[str]:
    dump = ["-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=cleat"]
    command = ["clang++", "-std=c++20", "-fsyntax-only", f"-I{SOURCE}/include", *dump, "-xc++", "-"]
    text = subprocess.check_output(command, input=includes(), text=True)
    for tree in json.loads("[" + text.replace("\n}\n{", "\n},\n{") + "]"):
        if tree["name"] == "cleat":
            for use in uses(tree, "cleat"):
                yield re.sub(r" ([&*])", r"\1", use).replace("cleat::", "")


def parameters_of(member: Any) -> list[str]:
    """Each with "=" if it has a default, and the markers "/" and "*". Empty if unknown."""
    from reference import parameters

    function = member.__init__ if inspect.isclass(member) else member
    if not inspect.isfunction(function) and not hasattr(function, "__nb_signature__"):
        return []
    text = re.sub(r"=(\([^)]*\)|[^,]*)", "=", parameters(function)[1:-1])
    return text.split(", ") if text else []


def python(name: str = "cleat") -> Iterator[str]:
    from reference import own_members

    module = importlib.import_module(name)
    for own in module.__all__:
        member = getattr(module, own)
        if inspect.ismodule(member):
            yield from python(f"{name}.{own}")
            continue
        yield " ".join([f"{name}.{own}", *(parameters_of(member) if own != "Tensor" else [])])
        if inspect.isclass(member) and member.__name__ == own and not issubclass(member, Exception):
            operators = [part for part in vars(member) if re.fullmatch("__(?!init|new).*__", part)]
            parts = [*own_members(member), *((part, getattr(member, part)) for part in operators)]
            for part, value in parts:
                if callable(value) or part[0] != "_":
                    yield " ".join([f"{name}.{own}.{part}", *parameters_of(value)])


def flags(command: Path) -> Iterator[str]:
    def listed(pattern: str, *arguments: str) -> list[str]:
        text = subprocess.check_output([command, *arguments, "--help"], text=True)
        return re.findall(pattern, text, re.MULTILINE)

    for name in listed(r"^  ([a-z]+)  "):
        yield from (f"{name} {flag}" for flag in listed(r"^ +(--[a-z-]+)", name))
    for choices in listed(r"NAME.*?\{([a-z0-9_,]+)\}", "bench"):
        yield from (f"bench {choice}" for choice in choices.split(","))


def fields() -> Iterator[str]:
    for path in sorted(SOURCE.glob("proto/cleat/*.proto")):
        scopes: list[str] = []
        for statement in re.findall(r"[^;{}]*[;{}]", re.sub("//.*", "", path.read_text())):
            words = statement[:-1].split()
            if statement.endswith("{"):
                scopes.append("" if words[0] == "oneof" else words[1])
            elif statement.endswith("}"):
                scopes.pop()
            elif scopes:
                yield f"{'.'.join(filter(None, scopes))}: {' '.join(words)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="the built `cleat`")
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    lists = {"cpp": cpp(), "python": python(), "flags": flags(options.command), "fields": fields()}
    for name, lines in lists.items():
        (options.folder / f"{name}.txt").write_text("\n".join(dict.fromkeys(lines)) + "\n")


if __name__ == "__main__":
    main()
