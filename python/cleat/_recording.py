"""What a recording takes for granted about Python's objects, which its runs must find unchanged."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Hashable
from typing import Any

from cleat import _core
from cleat._errors import InvalidArgument

_ABSENT = object()
_lock = threading.Lock()
_open: dict[int, Premises] = {}  # By the number of their recording, on any thread.
_last_change = object()  # Replaced whenever an attribute of a `Watched` is.


def _current() -> Premises | None:
    return _open.get(_core.recording_number()) if _open else None


class Watched:
    """An object whose attributes a recording depends on, if it reads them."""

    def __setattr__(self, name: str, value: object) -> None:
        global _last_change
        if (notes := _current()) is not None:
            notes.note_assignment(self, name, value)
        super().__setattr__(name, value)
        _last_change = object()

    def __delattr__(self, name: str) -> None:
        global _last_change
        super().__delattr__(name)
        _last_change = object()


def _get_and_note(owner: Watched, name: str) -> Any:
    notes = _current()
    if notes is not None and not name.startswith("__"):
        note(owner, name, lambda: _stored(owner, name))
        reading = notes.readings.get((id(owner), name))
        if reading and isinstance(reading.first, list):  # It can change with no assignment.
            before_each_run(id(reading), reading.require_unchanged)
    return object.__getattribute__(owner, name)


def _stored(owner: Watched, name: str) -> object:
    """Without running a property, whose own reads are noted. A container becomes a new list."""
    value = vars(owner).get(name, getattr(type(owner), name, _ABSENT))
    if isinstance(value, dict):
        return [*value, *value.values()]
    return list(value) if isinstance(value, list) else value


def _are_same(a: object, b: object) -> bool:
    if a is b:
        return True
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(_are_same, a, b)))
    is_array = hasattr(a, "__dlpack__") or hasattr(b, "__dlpack__")
    return not is_array and bool(a == b)


class _Reading:
    """A value that a recording read. It may have set another since, as in filling a cache."""

    def __init__(self, owner: Watched, name: str, read: Callable[[], object]) -> None:
        self.subject = f"{type(owner).__name__}.{name}"
        self.read = read
        self.first = self.last = read()

    def require_unchanged(self) -> None:
        now = self.read()
        if not _are_same(now, self.last) and not _are_same(now, self.first):
            is_plain = isinstance(self.first, int | float | str | None)
            raise InvalidArgument(
                f"Sequence: {self.subject} has changed since it was recorded. Change it back"
                f"{f' to {self.first!r}' if is_plain else ''}, or record a new sequence"
            )


class Premises:
    """Those of one `with` block."""

    def __init__(self) -> None:
        self.readings: dict[tuple[int, str], _Reading] = {}
        self.checks: dict[Hashable, Callable[[], None]] = {}
        # What the block set before reading it. The owners are held so that their ids stay theirs.
        self.assigned: dict[tuple[int, str], Watched] = {}
        self._verified_at: object = None

    def note_assignment(self, owner: Watched, name: str, value: object) -> None:
        reading = self.readings.get((id(owner), name))
        if reading is None:
            self.assigned[id(owner), name] = owner
        elif isinstance(reading.first, _core.TensorBase) and reading.first is not value:
            raise InvalidArgument(
                f"Sequence: a run cannot repeat an assignment to {reading.subject}, so each would "
                "read the old tensor. Use copy_"
            )

    def verify(self) -> None:
        if (change := _last_change) is not self._verified_at:
            for reading in self.readings.values():
                reading.require_unchanged()
            self._verified_at = change
        for check in self.checks.values():
            check()


def begin() -> None:
    # The hook is there only meanwhile, since it makes every look-up ten times slower.
    with _lock:
        _open[_core.recording_number()] = Premises()
        Watched.__getattribute__ = _get_and_note  # type: ignore[assignment, method-assign]


def end(number: int) -> Premises:
    with _lock:
        notes = _open.pop(number)
        if not _open:
            del Watched.__getattribute__
    notes.assigned.clear()
    for reading in notes.readings.values():
        reading.last = reading.read()
    return notes


def note(owner: Watched, name: str, read: Callable[[], object]) -> None:
    """In a recording, makes runs depend on `read()`, which only `owner`'s attributes decide."""
    notes, key = _current(), (id(owner), name)
    if notes is not None and key not in notes.readings and key not in notes.assigned:
        notes.readings[key] = _Reading(owner, name, read)


def before_each_run(key: Hashable, check: Callable[[], None]) -> None:
    """In a recording, has runs call `check` first, unless they have one of that key."""
    if (notes := _current()) is not None:
        notes.checks.setdefault(key, check)
