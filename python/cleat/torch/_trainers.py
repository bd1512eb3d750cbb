"""Makes accelerate, transformers' `Trainer` and Lightning choose the device.

Each chooses from a list of names of its own. Only Lightning lets a name be added, and even there
the strategy and autocast look at the old list, so these adapters wrap the methods that choose.
"""

import functools
import importlib
from pathlib import Path
from typing import Any

import torch

from cleat.torch import _device_module
from cleat.torch._adapting import after_import, wraps


def _adapt_accelerate(state: Any) -> None:
    # To accelerate, ranks on cleat are ranks on CPUs: they exchange through the host.
    @wraps(state.PartialState, "_prepare_backend")
    def choose_backend(original: Any, self: Any, cpu: bool, sagemaker: bool, backend: Any) -> Any:
        chosen, kind = original(self, True, sagemaker, backend)
        return (chosen if cpu or backend or not chosen else "gloo"), kind

    @wraps(state.PartialState, "set_device")
    def choose_device(original: Any, self: Any) -> None:
        if self.device is None and not self._cpu:
            index = self.local_process_index % _device_module.device_count()
            _device_module.set_device(index)
            self.device = torch.device("cleat", index)
        original(self)


def _adapt_training_arguments(module: Any) -> None:
    module.is_torch_bf16_gpu_available = _device_module.is_bf16_supported

    @wraps(vars(module.TrainingArguments)["_setup_devices"], "func")
    def choose_device(original: Any, self: Any) -> Any:
        device = original(self)
        if self.distributed_state is None or self.distributed_state.device.type != "cleat":
            return device
        self._n_gpu = 1
        return self.distributed_state.device


def _adapt_trainer(module: Any) -> None:
    """A checkpoint keeps the device's generator too, so that a resumed run drops the same."""

    def path(trainer: Any, folder: str) -> Path:
        return Path(folder, f"cleat_rng_state_{trainer.args.process_index}.pth")

    @wraps(module.Trainer, "_save_rng_state")
    def save(original: Any, self: Any, folder: str) -> None:
        original(self, folder)
        torch.save(_device_module.get_rng_state(), path(self, folder))

    @wraps(module.Trainer, "_load_rng_state")
    def load(original: Any, self: Any, folder: str | None) -> None:
        original(self, folder)
        if folder is not None and path(self, folder).exists():
            _device_module.set_rng_state(torch.load(path(self, folder)))


class _LightningDevices:
    """What Lightning asks of an accelerator."""

    def setup_device(self, device: torch.device) -> None:
        _device_module.set_device(device)

    def teardown(self) -> None:
        _device_module.empty_cache()

    def get_device_stats(self, device: torch.device) -> dict[str, Any]:
        return dict(_device_module.memory_stats(device))

    @staticmethod
    def parse_devices(devices: int | str | list[int]) -> list[int]:
        count = _device_module.device_count()
        if isinstance(devices, str):
            numbers = [int(each) for each in devices.split(",") if each.strip()]
            devices = numbers if "," in devices else numbers[0]
        if isinstance(devices, int):
            devices = list(range(count if devices == -1 else devices))
        if not devices or not all(0 <= index < count for index in devices):
            raise ValueError(f"asked for the cleat devices {devices}, and there are {count}")
        return devices

    @staticmethod
    def get_parallel_devices(devices: list[int]) -> list[torch.device]:
        return [torch.device("cleat", index) for index in devices]

    auto_device_count = staticmethod(_device_module.device_count)
    is_available = staticmethod(_device_module.is_available)
    name = staticmethod(lambda: "cleat")


def _adapt_lightning(package: str, connector_name: str, module: Any) -> None:
    accelerators = importlib.import_module(f"{package}.accelerators")
    accelerator = type("CleatAccelerator", (_LightningDevices, accelerators.Accelerator), {})
    registry = getattr(module, "AcceleratorRegistry", None) or module.ACCELERATOR_REGISTRY
    registry.register("cleat", accelerator, description="cleat's devices")
    connector = getattr(module, connector_name)
    for choice in "_choose_auto_accelerator", "_choose_gpu_accelerator_backend":
        setattr(connector, choice, staticmethod(lambda: "cleat"))

    @wraps(connector, "_choose_strategy")
    def choose_strategy(original: Any, self: Any) -> Any:
        strategy = original(self)
        if self._accelerator_flag == "cleat" and isinstance(strategy, module.SingleDeviceStrategy):
            return module.SingleDeviceStrategy(self._parallel_devices[0])
        return strategy

    @wraps(connector, "_check_and_init_precision")
    def choose_precision(original: Any, self: Any) -> Any:
        flag = str(getattr(self, "_precision_flag", None) or getattr(self, "_precision_input", ""))
        given = getattr(self, "_precision_plugin_flag", getattr(self, "_precision_instance", None))
        if self._accelerator_flag == "cleat" and given is None and flag.endswith("-mixed"):
            return module.MixedPrecision(flag, "cleat")
        return original(self)

    # Given a device's number, it would make a CUDA stream.
    ddp = importlib.import_module(f"{package}.strategies").DDPStrategy
    name = "determine_ddp_device_ids"

    @wraps(ddp, name if hasattr(ddp, name) else f"_{name}")
    def choose_ids(original: Any, self: Any) -> Any:
        return None if self.root_device.type == "cleat" else original(self)


def _adapt_batch_size_finder(module: Any) -> None:
    @wraps(module, "is_cuda_out_of_memory")
    def is_out_of_memory(original: Any, error: BaseException) -> Any:
        return isinstance(error, torch.OutOfMemoryError) or original(error)


def adapt_on_import() -> None:
    hooks = {
        "accelerate.state": _adapt_accelerate,
        "transformers.training_args": _adapt_training_arguments,
        "transformers.trainer": _adapt_trainer,
    }
    for package in "lightning.pytorch", "pytorch_lightning":
        hooks[f"{package}.trainer.connectors.accelerator_connector"] = functools.partial(
            _adapt_lightning, package, "_AcceleratorConnector"
        )
        hooks[f"{package}.utilities.memory"] = _adapt_batch_size_finder
    for package in "lightning.fabric", "lightning_fabric":
        hooks[f"{package}.connector"] = functools.partial(_adapt_lightning, package, "_Connector")
    after_import(hooks)
