"""Switching gradients off, and functions with gradients of your own."""

from __future__ import annotations

import functools
import inspect
import itertools
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar, cast

from cleat import _core
from cleat._creation import empty, zeros
from cleat._errors import Unsupported
from cleat._tensor import Tensor

__all__ = ["Function", "FunctionCtx"]

_Callable = TypeVar("_Callable", bound=Callable[..., Any])
_Values: TypeAlias = tuple[Any, ...]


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
    _constants: tuple[Tensor, ...] = ()
    _materializes = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors as `saved_tensors`. `backward` raises if one is written meanwhile."""
        if not all(isinstance(x, Tensor | None) for x in tensors):
            raise TypeError("save_for_backward: takes tensors; make anything else an attribute")
        self.saved_tensors = tuple(None if x is None else x.detach() for x in tensors)

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Keeps these results out of the graph."""
        self._constants = args

    def set_materialize_grads(self, value: bool) -> None:
        """Whether `backward` gets zeros, as at first, or `None` for a result with no gradient."""
        self._materializes = value

    def mark_dirty(self, *args: Tensor) -> None:
        """Raises `Unsupported`: a function returns new tensors."""
        raise Unsupported("mark_dirty: a Function cannot update its arguments; return new tensors")


class Function:
    """A function with its own gradient. A subclass defines two static methods.

    `forward(ctx, *args)` returns a tensor or a tuple. `backward(ctx, *gradients)` gets a gradient
    for each result, and returns a gradient or `None` for each argument. With a third,
    `setup_context(ctx, args, result)`, `forward` takes no `ctx`.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    setup_context: Callable[..., Any] | None = None

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Calls `forward`, as part of the graph."""
        ctx = FunctionCtx()
        ctx.needs_input_grad = tuple(isinstance(x, Tensor) and x.requires_grad for x in args)
        with no_grad():
            if cls.setup_context is None:
                result = cls.forward(ctx, *args)
            else:
                bound = inspect.signature(cls.forward).bind(*args)
                bound.apply_defaults()
                result = cls.forward(*args)
                cls.setup_context(ctx, bound.args, result)
        if isinstance(result, tuple):
            return tuple(_attached(cls, ctx, args, result))
        return _attached(cls, ctx, args, (result,))[0]


class _Backward:
    """Calls a function's `backward` with the gradients that have reached its results."""

    def __init__(
        self, function: type[Function], ctx: FunctionCtx, args: _Values, results: _Values
    ) -> None:
        self._function = function
        self._ctx = ctx
        self._needed = [isinstance(x, Tensor) and x.requires_grad for x in args]
        self._likes = [
            (y.shape, y.dtype, y.device) if isinstance(y, Tensor) else None for y in results
        ]

    def __call__(self, arrived: dict[int, Tensor]) -> list[Tensor | None]:
        given = [arrived.get(i) for i in range(len(self._likes))]
        for i, like in enumerate(self._likes):
            if like and i not in arrived and self._ctx._materializes:
                given[i] = zeros(like[0], dtype=like[1], device=like[2])
        returned = self._function.backward(self._ctx, *given)
        gradients = returned if isinstance(returned, tuple | list) else (returned,)
        count = len(self._needed)
        is_each_given = len(gradients) >= count and all(g is None for g in gradients[count:])
        if not is_each_given or not all(isinstance(g, Tensor | None) for g in gradients):
            raise TypeError(
                f"{self._function.__name__}.backward must return a tensor or None for each of "
                f"{count} arguments, got {[type(g).__name__ for g in gradients]}"
            )
        return list(itertools.compress(gradients, self._needed))


def _attached(
    function: type[Function], ctx: FunctionCtx, args: _Values, results: _Values
) -> list[Any]:
    constants, ctx._constants = list(map(id, ctx._constants)), ()
    attached = [y.detach() if isinstance(y, Tensor) else y for y in results]
    places = [
        i
        for i, y in enumerate(results)
        if isinstance(y, Tensor) and y.is_floating_point() and id(y) not in constants
    ]
    if not places:
        return attached
    inputs = [x for x in args if isinstance(x, Tensor) and x.requires_grad]
    saved = [x for x in ctx.saved_tensors if x is not None]
    backward = _Backward(function, ctx, args, results)

    # A node of the graph has one result. So an empty tensor stands for all of them, and its turn
    # comes when each has left its gradient. Only their own nodes lead to `ctx` until then, where
    # the garbage collector can see it.
    arrived: dict[int, Tensor] = {}
    due: list[_Backward] = []

    def leave(call: _Backward, place: int, gradient: Tensor) -> list[Tensor | None]:
        arrived[place] = gradient
        due[:] = [call]
        return [nothing]

    nothing = empty(0, device=results[places[0]].device)
    joint = _core.with_gradient(nothing, inputs, lambda _: due.pop()(arrived), saved)
    for i in places:
        own = functools.partial(leave, backward, i)
        attached[i] = _core.with_gradient(results[i], [joint], own, [])
    return attached
