"""Mixed precision."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from cleat import _core
from cleat._core import dtype as DType
from cleat._errors import InvalidArgument


@contextlib.contextmanager
def autocast(
    device_type: str | None = None, dtype: DType = DType.bfloat16, enabled: bool = True
) -> Iterator[None]:
    """A `with` block in which linear layers, convolutions and attention compute in `dtype`.

    Parameters and their gradients stay in float32. It holds for this thread, on devices of the type
    `"cpu"` or `"opencl"`, or by default on all.
    """
    if device_type not in (None, "cpu", "opencl"):
        raise InvalidArgument(
            f"autocast: device_type is 'cpu', 'opencl', or None for both; got {device_type!r}"
        )
    if enabled and dtype not in (DType.bfloat16, DType.float16):
        raise InvalidArgument(f"autocast: the type is bfloat16 or float16, got {dtype}")
    chosen = dtype if enabled else None
    on_cpu, on_opencl = _core.autocast_types()
    _core.set_autocast_types(
        on_cpu if device_type == "opencl" else chosen, on_opencl if device_type == "cpu" else chosen
    )
    try:
        yield
    finally:
        _core.set_autocast_types(on_cpu, on_opencl)
