"""Finding a device's fastest kernels."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from cleat import _core, _devices
from cleat._arguments import require_callable, require_number, require_type
from cleat._errors import InvalidArgument


class TunedMatMul(NamedTuple):
    name: str
    before: str
    after: str
    before_us: float
    after_us: float


class TuneResult(NamedTuple):
    device: str
    table: str
    matmuls: list[TunedMatMul]
    rejections: list[str]
    kernels_tried: int
    has_ratings: bool
    is_final: bool
    seconds: float


def _result(fields: dict[str, Any]) -> TuneResult:
    fields["table"] = os.fsdecode(fields["table"])
    fields["matmuls"] = [TunedMatMul(*each) for each in fields["matmuls"]]
    return TuneResult(**fields)


def _shapes_of(step: Callable[[], object], device: _core.Device) -> _core.MatMulShapes:
    sequence = _devices.Sequence(device).__enter__()
    try:
        step()
        return _core.MatMulShapes.recorded()
    finally:
        sequence.__exit__(Exception)  # Which discards the work, and its effect on gradients.


def tune(
    device: _devices.DeviceLike | None = None,
    dtype: _core.dtype | None = None,
    *,
    step: Callable[[], object] | None = None,
    seconds: float = 120,
    progress: Callable[[TuneResult], bool | None] | None = None,
) -> TuneResult:
    """Finds an OpenCL device's fastest kernels, and saves them for devices opened later.

    It times matmuls, convolutions and attention, for any shape in `dtype`, by default `float32`.
    Given a `step` instead, it records that without running it, and tunes for exactly its shapes.
    `progress` gets the result so far about 20 times a second, and stops the search by returning
    `False`. Ctrl-C stops it too. Either way, what has been found is saved.
    """
    if dtype is not None:
        require_type("dtype", dtype, _core.dtype, "a type such as cleat.float32")
    require_callable("step", step)
    require_number("seconds", seconds)
    require_callable("progress", progress)
    if step is not None and dtype is not None:
        raise InvalidArgument("tune: a step has its own types, so give it or a dtype, not both")

    def goes_on(fields: dict[str, Any]) -> bool:
        answer = None if progress is None else progress(_result(fields))
        return answer is None or bool(answer)

    opened = _devices.resolve(device)
    if step is not None:
        return _result(_core.tune(opened, _shapes_of(step, opened), float(seconds), goes_on))
    wanted = _core.dtype.float32 if dtype is None else dtype
    return _result(_core.tune(opened, wanted, float(seconds), goes_on))
