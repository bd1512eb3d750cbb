"""`torch.cleat`, which has the functions of `torch.cuda` that apply."""

import contextlib
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch

DeviceLike: TypeAlias = torch.device | str | int | None

# Activation checkpointing restores the generator only if this is set.
_initialized = True

OutOfMemoryError = torch.OutOfMemoryError
Stream = torch.Stream
Event = torch.Event
synchronize = torch.accelerator.synchronize
current_stream = torch.accelerator.current_stream
set_stream = torch.accelerator.set_stream
empty_cache = torch.accelerator.empty_cache
memory_stats = torch.accelerator.memory_stats
memory_allocated = torch.accelerator.memory_allocated
max_memory_allocated = torch.accelerator.max_memory_allocated
memory_reserved = torch.accelerator.memory_reserved
max_memory_reserved = torch.accelerator.max_memory_reserved
reset_peak_memory_stats = torch.accelerator.reset_peak_memory_stats
reset_max_memory_allocated = reset_peak_memory_stats
mem_get_info = torch.accelerator.get_memory_info
current_device = torch.accelerator.current_device_index
set_device = torch.accelerator.set_device_index


def _index(given: DeviceLike) -> int:
    if isinstance(given, int):
        return given
    place = torch.device(given or "cleat")
    if place.type != "cleat":
        raise ValueError(f"expected a cleat device, got {place}")
    return int(current_device() if place.index is None else place.index)


def is_available() -> bool:
    """Always true, since there is the CPU backend at the least."""
    return True


def is_initialized() -> bool:
    return True


def _lazy_init() -> None:
    """Without this, PyTorch 2.11 takes the device as unused, and `synchronize` does nothing."""


def _is_in_bad_fork() -> bool:
    return False


def device_count() -> int:
    return int(torch.ops.cleat.device_count())


def device(given: DeviceLike) -> Any:
    """A context in which that device is the current one."""
    return torch.accelerator.device_index(_index(given))


def stream(given: torch.Stream | None) -> Any:
    """A context in which work goes to that stream."""
    return contextlib.nullcontext() if given is None else given


def default_stream(device: DeviceLike = None) -> torch.Stream:
    current = current_stream(_index(device))
    return torch.Stream(0, current.device_index, current.device_type)


def get_device_name(device: DeviceLike = None) -> str:
    return str(torch.ops.cleat.device_name(_index(device)))


def get_device_properties(device: DeviceLike = None) -> SimpleNamespace:
    total_memory = mem_get_info(_index(device))[1]
    return SimpleNamespace(name=get_device_name(device), total_memory=total_memory)


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def _generator(device: DeviceLike = None) -> Any:
    return torch.ops.cleat.default_generator(_index(device))


def manual_seed(seed: int) -> None:
    _generator().manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    """`torch.manual_seed` calls this. It opens no device, so it is safe in a forked worker."""
    torch.ops.cleat.seed_all(seed - 2**64 if seed >= 2**63 else seed)


def seed() -> None:
    _generator().seed()


def seed_all() -> None:
    manual_seed_all(_generator().seed())


def initial_seed() -> int:
    return int(_generator().initial_seed())


def get_rng_state(device: DeviceLike = None) -> torch.Tensor:
    return _generator(device).get_state()


def set_rng_state(new_state: torch.Tensor, device: DeviceLike = None) -> None:
    _generator(device).set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: list[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
