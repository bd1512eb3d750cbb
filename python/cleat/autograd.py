"""Switching gradients off, and functions with gradients of your own."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from cleat import _core
from cleat._creation import zeros
from cleat._tensor import Tensor

__all__ = ["Function", "FunctionCtx"]

_Callable = TypeVar("_Callable", bound=Callable[..., Any])


class _GradMode(threading.local):
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(_core.is_grad_enabled())
        _core.set_grad_enabled(self._enabled)

    def __exit__(self, *exception: object) -> None:
        _core.set_grad_enabled(self._outer.pop())

    def __call__(self, function: _Callable) -> _Callable:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        # A generator runs after its call has returned, a step at a time.
        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator, sent = function(*args, **kwargs), None
            try:
                while True:
                    with self:
                        value = generator.send(sent)
                    sent = yield value
            except StopIteration as end:
                return end.value

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast("_Callable", functools.wraps(function)(wrapper))


def no_grad() -> _GradMode:
    """A `with` block, or a decorator, in which this thread records no gradients."""
    return _GradMode(False)


def enable_grad() -> _GradMode:
    """A `with` block, or a decorator, in which this thread records gradients."""
    return _GradMode(True)


class FunctionCtx:
    """What `forward` leaves for `backward`: `saved_tensors`, `needs_input_grad`, any attribute."""

    saved_tensors: tuple[Any, ...] = ()
    needs_input_grad: tuple[bool, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors as `saved_tensors`. `backward` raises if one is written meanwhile."""
        self.saved_tensors = tuple(None if x is None else x.detach() for x in tensors)


class Function:
    """A function with its own gradient. A subclass defines two static methods.

    `forward(ctx, *args)` returns a tensor or a tuple. `backward(ctx, *gradients)` returns a
    gradient or `None` for each argument. With several results, it is called once for each, with
    zeros for the others.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Calls `forward`, as part of the graph."""
        ctx = FunctionCtx()
        ctx.needs_input_grad = tuple(isinstance(x, Tensor) and x.requires_grad for x in args)
        with no_grad():
            result = cls.forward(ctx, *args)
        results = result if isinstance(result, tuple) else (result,)
        likes = [(y.shape, y.dtype, y.device) if isinstance(y, Tensor) else None for y in results]
        places = [i for i, is_needed in enumerate(ctx.needs_input_grad) if is_needed]
        count = len(args)

        def backward(which: int, gradient: Tensor) -> list[Tensor | None]:
            given = [
                gradient if i == which else like and zeros(like[0], dtype=like[1], device=like[2])
                for i, like in enumerate(likes)
            ]
            returned = cls.backward(ctx, *given)
            gradients = returned if isinstance(returned, tuple | list) else (returned,)
            if len(gradients) != count or not all(isinstance(g, Tensor | None) for g in gradients):
                raise TypeError(
                    f"{cls.__name__}.backward must return a tensor or None for each of {count} "
                    f"arguments, got {[type(g).__name__ for g in gradients]}"
                )
            return [gradients[i] for i in places]

        inputs = [args[i] for i in places]
        saved = [x for x in ctx.saved_tensors if x is not None]
        attached = tuple(
            _core.with_gradient(y, inputs, functools.partial(backward, i), saved)
            if isinstance(y, Tensor) and y.is_floating_point()
            else y
            for i, y in enumerate(results)
        )
        return attached if isinstance(result, tuple) else attached[0]
