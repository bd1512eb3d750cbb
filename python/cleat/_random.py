"""Where a thread's random numbers come from."""

from __future__ import annotations

import threading
from collections.abc import Callable

from cleat import _core
from cleat._types import Tensor


class _Thread(threading.local):
    source: _core.Device | None = None


_thread = _Thread()


def draw_apart(seed: int) -> None:
    """Gives this thread numbers of its own, so that its pace changes no other thread's."""
    _thread.source = _core.Device(f"cpu {{ threads: 1 }} seed: {seed}")


def fill(function: Callable[..., Tensor], x: Tensor, *settings: float) -> None:
    """Calls one of the core's random fills."""
    if _thread.source is None:
        function(x, *settings)
    else:
        _core.copy(x, function(_core.empty(_thread.source, x.shape, x.dtype), *settings))


def dropout(x: Tensor, p: float, out: Tensor | None = None) -> Tensor:
    if _thread.source is None:
        return _core.dropout(x, p, out)
    factors = _core.dropout(_core.full(_thread.source, x.shape, x.dtype, 1), p, None)
    return _core.multiply(x, _core.to(factors, x.device), out=out)
