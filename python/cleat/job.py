"""Trains and applies the network that a job file describes, as the `cleat` command does.

The keywords are the command's flags, and messages call them so. A job opens a device of its own:
`device`, or else the one in its file, or else `CLEAT_DEVICE` or `auto`. A `Device` stands for the
spec that it was opened with, so a `seed` in that counts, and a later `manual_seed` does not. Other
threads run meanwhile, and Ctrl-C raises `KeyboardInterrupt`. Messages go to the logger `cleat`.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cleat import _core
from cleat._arguments import require_callable, require_integer, require_number, require_type
from cleat._devices import DeviceLike, host
from cleat._errors import InvalidArgument
from cleat._files import Path
from cleat._tensor import Tensor

__all__ = ["CurvePoint", "Epoch", "Progress", "TrainResult", "generate", "predict", "train"]

_log = logging.getLogger("cleat")


@dataclass(frozen=True)
class Epoch:
    """An epoch's results. Its `number` counts from 1, and its accuracy is from 0 to 1.

    What was not measured is None, as is the speed of an epoch that came from the checkpoint. For
    text or tokens, `test_loss` is the validation loss.
    """

    number: int
    step: int
    loss: float
    test_loss: float | None
    test_accuracy: float | None
    seconds: float | None
    samples_per_second: float | None


@dataclass(frozen=True)
class Progress:
    """How far a run has come. `fraction` is of the whole run, and `loss` of the latest steps."""

    epoch: int
    fraction: float
    loss: float
    samples_per_second: float
    seconds_left: float


@dataclass(frozen=True)
class CurvePoint:
    """One of about 200 points of a run, with the mean loss since the point before."""

    step: int
    loss: float
    learning_rate: float


@dataclass(frozen=True)
class TrainResult:
    """A run that has `finished` or was stopped. Its lists include what came before it resumed."""

    finished: bool
    steps: int
    seconds: float
    epochs: list[Epoch]
    curve: list[CurvePoint]


@dataclass
class _Listener:
    """What python/core/job.cc calls during a run."""

    on_epoch: Callable[[Epoch], object] | None
    on_progress: Callable[[Progress], object] | None
    should_stop: Callable[[], object] | None

    def epoch(self, fields: tuple[Any, ...]) -> None:
        if self.on_epoch is not None:
            self.on_epoch(Epoch(*fields))

    def progress(self, fields: tuple[Any, ...]) -> None:
        if self.on_progress is not None:
            self.on_progress(Progress(*fields))

    def stops(self, _: None) -> bool:
        return self.should_stop is not None and bool(self.should_stop())

    def message(self, text: bytes) -> None:
        _log.info("%s", text.decode(errors="replace"))


def _encode(name: str, path: Path | None) -> bytes:
    if path is None:
        return b""
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"{name} must be a string or a path, got {type(path).__name__}")
    encoded = os.fsencode(path)
    if not encoded:
        raise InvalidArgument(f"{name} is empty; for none, give None")
    if b"\0" in encoded:
        raise InvalidArgument(f"{name} cannot hold a null character, got {path!r}")
    return encoded


def _read(
    path: Path,
    device: DeviceLike | None,
    precision: str | None,
    data: Path | None = None,
    checkpoint: Path | None = None,
    epochs: int | None = None,
) -> _core.JobFile:
    if isinstance(device, _core.Device):
        device = device._given_spec()
    elif isinstance(device, _core.DeviceInfo):
        device = device.spec
    if precision is not None:
        require_type("precision", precision, str, 'a name such as "bf16"')
    if epochs is not None:
        require_integer("epochs", epochs)
    return _core.JobFile(
        _encode("path", path),
        _encode("device", device),
        _encode("precision", precision).decode(errors="replace"),
        _encode("data", data),
        _encode("checkpoint", checkpoint),
        epochs,
    )


def train(
    path: Path,
    *,
    device: DeviceLike | None = None,
    precision: str | None = None,
    epochs: int | None = None,
    data: Path | None = None,
    weights: Path | None = None,
    checkpoint: Path | None = None,
    resume: bool = False,
    save: Path | None = None,
    metrics: Path | None = None,
    plot: Path | None = None,
    profile: Path | None = None,
    on_epoch: Callable[[Epoch], object] | None = None,
    on_progress: Callable[[Progress], object] | None = None,
    progress_seconds: float = 1.0,
    should_stop: Callable[[], object] | None = None,
) -> TrainResult:
    """Trains the job, and returns a `TrainResult`.

    `on_epoch` gets each `Epoch`, and `on_progress` a `Progress` every `progress_seconds`.
    `should_stop()` is asked between steps. Once it is true, the run saves its checkpoint and
    returns, without writing `save`. An exception leaves the last checkpoint as it was.
    """
    listener = _Listener(on_epoch, on_progress, should_stop)
    for name, callback in vars(listener).items():
        require_callable(name, callback)
    require_type("resume", resume, bool, "True or False")
    require_number("progress_seconds", progress_seconds)
    job = _read(path, device, precision, data, checkpoint, epochs)
    finished, steps, seconds, history, curve = job.train(
        _encode("weights", weights),
        resume,
        _encode("save", save),
        _encode("metrics", metrics),
        _encode("plot", plot),
        _encode("profile", profile),
        float(progress_seconds),
        listener,
    )
    return TrainResult(
        finished,
        steps,
        seconds,
        [Epoch(*fields) for fields in history],
        [CurvePoint(*fields) for fields in curve],
    )


def predict(
    path: Path,
    *,
    weights: Path,
    input: Path,
    device: DeviceLike | None = None,
    precision: str | None = None,
) -> Tensor:
    """The last layer's outputs for each sample in the file `input`, as a tensor on the CPU.

    A classifier's are logits. Outputs that are not finite are given as they are, and logged.
    """
    job = _read(path, device, precision)
    outputs, non_finite, first = job.predict(
        _encode("weights", weights), _encode("input", input), host()
    )
    if non_finite:
        _log.warning("the outputs are not finite for %d samples, first for %s", non_finite, first)
    return outputs


def generate(
    path: Path,
    *,
    weights: Path,
    prompt: str | None = None,
    input: Path | None = None,
    length: int = 200,
    temperature: float = 0.8,
    device: DeviceLike | None = None,
    precision: str | None = None,
) -> list[int]:
    """The tokens that continue `prompt`, or the file `input`, for a job that learns language.

    Those of a text are its bytes in UTF-8. A `temperature` of 0 takes the likeliest token.
    """
    if prompt is not None:
        require_type("prompt", prompt, str, "a string")
    require_integer("length", length)
    require_number("temperature", temperature)
    job = _read(path, device, precision)
    text = (prompt or "").encode(errors="surrogateescape")
    return job.generate(
        _encode("weights", weights), _encode("input", input), text, length, float(temperature)
    )
