"""Changing another package's module once it has been imported, whenever that is."""

import functools
import importlib.util
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Hook = Callable[[ModuleType], None]


def _apply(hook: Hook, module: ModuleType) -> None:
    """Hooks use private names. A version that lacks one must still import."""
    try:
        hook(module)
    except (AttributeError, KeyError) as error:
        warnings.warn(
            f"cleat does not know this version of {module.__name__}, "
            f"which may therefore not choose or accept the device: {error!r}",
            stacklevel=1,
        )


class _Watcher:
    def __init__(self, hooks: dict[str, Hook]) -> None:
        self._hooks = hooks
        self._being_found: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._hooks or name in self._being_found:
            return None
        self._being_found.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._being_found.remove(name)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                _apply(self._hooks[name], module)

            spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


def after_import(hooks: Mapping[str, Hook]) -> None:
    """Calls each with the module of its name: now if that is loaded, and otherwise when it is."""
    waiting = {name: hook for name, hook in hooks.items() if name not in sys.modules}
    for name in hooks.keys() - waiting.keys():
        _apply(hooks[name], sys.modules[name])
    sys.meta_path.insert(0, _Watcher(waiting))


def wraps(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Has a method call the decorated function, which gets the original as its first argument."""
    original = getattr(owner, name)

    def install(wrapper: Callable[..., Any]) -> None:
        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, wrapped)

    return install
