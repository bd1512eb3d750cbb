"""Importing this makes cleat a PyTorch device: `model.to("cleat")`."""

import torch

from cleat import _core
from cleat._types import Tensor
from cleat.torch import _build, _compile, _device_module, _libraries, _trainers

__all__ = ["as_cleat", "as_torch", "await_fused_kernels", "fallbacks", "forbid_fallbacks"]

torch.ops.load_library(_build.library())
torch.utils.rename_privateuse1_backend("cleat")
torch._register_device_module("cleat", _device_module)
torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
torch.distributed.Backend.default_device_backend_map["cleat"] = "gloo"
torch.distributed.Backend.backend_capability["gloo"].append("cleat")
_compile.register_on_import()
_libraries.adapt_on_import()
_trainers.adapt_on_import()


def fallbacks() -> dict[str, int]:
    """How often each op has run on PyTorch's CPU, because cleat has no kernel for the call."""
    return dict(torch.ops.cleat.fallbacks())


def forbid_fallbacks(forbids: bool = True) -> None:
    """Makes such a call raise NotImplementedError, or allows it again."""
    torch.ops.cleat.forbid_fallbacks(forbids)


def await_fused_kernels() -> None:
    """Waits for the kernels that are being built in the background, as a benchmark may want to."""
    torch.ops.cleat.await_fused_kernels()


def as_cleat(tensor: torch.Tensor) -> Tensor:
    """A `cleat.Tensor` over the same memory. It takes no part in either library's gradients."""
    return _core.adopt_tensor(torch.ops.cleat.new_cleat_tensor(tensor.detach()))


def as_torch(tensor: Tensor) -> torch.Tensor:
    """The reverse of `as_cleat`, for a tensor on a processor that is one of PyTorch's devices."""
    shared: torch.Tensor = torch.ops.cleat.tensor_over(_core.address_of(tensor))
    return shared
