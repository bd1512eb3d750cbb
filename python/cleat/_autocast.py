"""Mixed precision."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from cleat import _core
from cleat._core import dtype as DType
from cleat._errors import InvalidArgument


@contextlib.contextmanager
def autocast(
    device_type: object = None, dtype: DType = DType.bfloat16, enabled: bool = True
) -> Iterator[None]:
    """A `with` block in which linear layers, convolutions and attention compute in `dtype`.

    Parameters and their gradients stay in float32. It holds for this thread, on every device.
    """
    if dtype not in (DType.bfloat16, DType.float16):
        raise InvalidArgument(f"autocast: the type is bfloat16 or float16, got {dtype}")
    outer = _core.exchange_autocast(dtype if enabled else None)
    try:
        yield
    finally:
        _core.exchange_autocast(outer)
