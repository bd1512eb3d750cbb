"""Lets safetensors, transformers and torchvision, which know devices by name, take this one."""

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from cleat.torch._adapting import after_import, wraps

# Those that torchvision computes in f32 under CUDA's autocast.
_VISION_OPS = "nms", "roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d"


class _Reader:
    """A safetensors file or slice that is open for the CPU, and gives tensors on `device`."""

    def __init__(self, on_host: Any, device: torch.device) -> None:
        self._on_host, self._device = on_host, device

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._on_host, name)
        if name == "get_slice":
            return lambda *args, **kwargs: _Reader(method(*args, **kwargs), self._device)
        return lambda *args, **kwargs: self._moved(method(*args, **kwargs))

    def __getitem__(self, index: Any) -> Any:
        return self._moved(self._on_host[index])

    def __enter__(self) -> "_Reader":
        self._on_host.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._on_host.__exit__(*error)

    def _moved(self, values: Any) -> Any:
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(self._device), values)


def _adapt_safetensors(module: Any) -> None:
    original = module.safe_open

    def open_file(_: type, filename: Any, framework: str, device: Any = "cpu", **more: Any) -> Any:
        # A bare number means a device of the accelerator.
        if not isinstance(device, int) and not str(device).startswith("cleat"):
            return original(filename, framework, device, **more)
        return _Reader(original(filename, framework, "cpu", **more), torch.device(device))

    module.safe_open = type("safe_open", (), {"__new__": open_file})  # Annotations want a class.


def _adapt_hub_kernels(module: Any) -> None:
    """The `kernels` package refuses a name that it does not know, but takes any `torch.device`."""
    if not hasattr(module, "_kernels_kernelize"):
        return

    @wraps(module, "_kernels_kernelize")
    def kernelize(original: Any, *args: Any, device: Any = None, **options: Any) -> Any:
        place = torch.device(device) if device == "cleat" else device
        return original(*args, device=place, **options)


def _adapt_pipelines(module: Any) -> None:
    @wraps(module.Pipeline, "__init__")
    def choose_device(original: Any, self: Any, model: Any, *args: Any, **options: Any) -> None:
        device = options.get("device")
        if device is None and getattr(model, "hf_device_map", None) is None:
            device = 0
        if isinstance(device, int) and device >= 0:
            options["device"] = torch.device("cleat", device)
        original(self, model, *args, **options)


def _run_in_f32(name: str, *args: Any) -> Any:
    def widened(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor

    def narrowed(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(args[0].dtype) if tensor.is_floating_point() else tensor

    with torch.autocast("cleat", enabled=False):
        results = getattr(torch.ops.torchvision, name)(*tree_map_only(torch.Tensor, widened, args))
    return tree_map_only(torch.Tensor, narrowed, results)


def _adapt_torchvision(module: Any) -> None:
    module.cleat_autocast = torch.library.Library("torchvision", "IMPL", "AutocastPrivateUse1")
    for name in _VISION_OPS:
        module.cleat_autocast.impl(name, functools.partial(_run_in_f32, name))


def adapt_on_import() -> None:
    # These may have taken `safe_open` from the package before cleat was imported.
    readers = "safetensors.torch", "accelerate.utils.modeling", "accelerate.utils.offload"
    after_import(
        {
            **dict.fromkeys(["safetensors", *readers], _adapt_safetensors),
            "transformers.integrations.hub_kernels": _adapt_hub_kernels,
            "transformers.pipelines.base": _adapt_pipelines,
            "torchvision.extension": _adapt_torchvision,
        }
    )
