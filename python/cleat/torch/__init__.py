"""Importing this makes cleat a PyTorch device: `model.to("cleat")`."""

import torch
from cleat.torch import _build, _device_module

__all__ = ["fallbacks", "forbid_fallbacks"]

torch.ops.load_library(_build.library())
torch.utils.rename_privateuse1_backend("cleat")
torch._register_device_module("cleat", _device_module)
torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)


def fallbacks() -> dict[str, int]:
    """How often each op has run on PyTorch's CPU, because cleat has no kernel for the call."""
    return dict(torch.ops.cleat.fallbacks())


def forbid_fallbacks(forbids: bool = True) -> None:
    """Makes such a call raise NotImplementedError, or allows it again."""
    torch.ops.cleat.forbid_fallbacks(forbids)
