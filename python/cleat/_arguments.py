"""Checks of arguments, for where the core's own refusal would show its private signature."""

from __future__ import annotations

import numbers

from cleat._errors import InvalidArgument


def require_type(name: str, value: object, kind: type, words: str) -> None:
    """`words` name the `kind` for people. A bool does not pass for a number."""
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise TypeError(f"{name} must be {words}, got {type(value).__name__}")


def require_integer(name: str, value: int) -> None:
    require_type(name, value, numbers.Integral, "an integer")
    if not -(2**63) <= value < 2**63:
        raise InvalidArgument(f"{name} does not fit in 64 bits, got {value}")


def require_number(name: str, value: float) -> None:
    require_type(name, value, numbers.Real, "a number")


def require_callable(name: str, value: object) -> None:
    """Unless it is None."""
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be callable, got {type(value).__name__}")
