#!/usr/bin/env python3
"""Prints docs/pytorch-ops.md, from what PyTorch's dispatcher has registered."""

import textwrap
from collections import defaultdict

import torch

import cleat.torch  # noqa: F401

HEAD = """\
# PyTorch's ops on cleat

Made by `tools/torch_ops.py` with PyTorch {version}. These are PyTorch's own low-level ops, under
the names that [`cleat.torch.fallbacks()`](pytorch.md#ops-that-run-on-the-cpu) gives. A name also
stands for its in-place form and its backward pass. PyTorch builds all of its other functions from
these, such as `linear`, `einsum` and `cross_entropy`."""

COMPOSITE = ["ImplicitAutograd", "ExplicitAutograd", "ExplicitAutogradNonFunctional"]


def has_kernel(op: str, key: str) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op, key))


def names() -> tuple[set[str], set[str]]:
    """Those that have a kernel of cleat's, and the public ones that only the CPU has one for."""
    forms = defaultdict(list)
    for op in torch._C._dispatch_get_all_op_names():
        if op.startswith("aten::") and "_backward" not in op:
            name = op.removeprefix("aten::").split(".")[0]
            forms[name if name.endswith("__") else name.removesuffix("_")].append(op)
    native = {name for name, ops in forms.items() if any(has_kernel(x, "PrivateUse1") for x in ops)}
    on_cpu = {
        name
        for name in forms.keys() - native
        for op in forms[name]
        if has_kernel(op, "CPU") and not any(has_kernel(op, f"Composite{x}") for x in COMPOSITE)
        if not any(has_kernel(form, "CompositeImplicitAutograd") for form in forms[name])
    }
    return native, {x for x in on_cpu if not x.startswith("_") or x.startswith(("_fft", "_linalg"))}


def listed(found: set[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(found)) + ".", 120)


def main() -> None:
    native, on_cpu = names()
    on_lists = {name for name in native if name.startswith("_foreach_")}
    print(
        HEAD.format(version=".".join(torch.__version__.split(".")[:2])),
        "## Ops that run on the device",
        listed(native - on_lists),
        "These have a `_foreach_` form, which takes a list of tensors in a few launches:",
        listed({name.removeprefix("_foreach_") for name in on_lists}),
        "## Ops that fall back to the CPU",
        listed(on_cpu),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
