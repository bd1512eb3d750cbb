"""`Module`, which finds the parameters of a network, and its containers."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from cleat import _recording
from cleat._core import dtype as DType
from cleat._devices import DeviceLike, host, resolve
from cleat._errors import InvalidArgument
from cleat._exchange import as_source
from cleat._tensor import Tensor

_Self = TypeVar("_Self", bound="Module")


class Parameter(Tensor):
    """A tensor that a `Module` counts among its parameters. It shares `data`'s memory."""

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        super().__init__(data)
        self.requires_grad = requires_grad


class UnmatchedKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(_recording.Watched):
    """Part of a network. A subclass has `forward`, and parameters and modules as attributes."""

    forward: Callable[..., Any]
    training = True
    _buffers: Mapping[str, bool] = {}  # Whether each is in the state.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(f"{name} is a parameter; assign a Parameter, or copy into it")
        if name in vars(self).get("_buffers", ()) and not isinstance(value, Tensor | None):
            raise TypeError(f"{name} is a buffer; assign a tensor, got {type(value).__name__}")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if name in self._buffers:
            self._buffers = {key: kept for key, kept in self._buffers.items() if key != name}

    def add_module(self, name: str, module: Module) -> None:
        """Sets a module as an attribute."""
        if not isinstance(module, Module):
            raise TypeError(f"add_module: {name} must be a Module, got {type(module).__name__}")
        setattr(self, name, module)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Sets a parameter as an attribute."""
        if not isinstance(param, Parameter | None):
            raise TypeError(f"register_parameter: needs a Parameter, got {type(param).__name__}")
        setattr(self, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Sets a tensor that moves with the module, and is in its state if `persistent`."""
        if not isinstance(tensor, Tensor | None):
            raise TypeError(f"register_buffer: needs a tensor, got {type(tensor).__name__}")
        # PyTorch would not train it.
        tensor = tensor.detach() if isinstance(tensor, Parameter) else tensor
        self._buffers = {**self._buffers, name: persistent}
        setattr(self, name, tensor)

    def _members(self, kind: type) -> list[tuple[str, Any]]:
        def find() -> list[tuple[str, Any]]:
            return [(name, value) for name, value in vars(self).items() if isinstance(value, kind)]

        _recording.note(self, "children()" if kind is Module else "parameters()", find)
        return find()

    def _walk(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """With a shared module under each of its names."""
        yield prefix, self
        for name, child in self._members(Module):
            yield from child._walk(f"{prefix}{name}.")

    def _own_buffers(self) -> list[tuple[str, Tensor]]:
        return [(name, x) for name in self._buffers if (x := getattr(self, name)) is not None]

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Its own modules, with their names."""
        return _once(self._members(Module))

    def children(self) -> Iterator[Module]:
        """Its own modules."""
        return (child for _, child in self.named_children())

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """Itself and every module below it, with dotted names."""
        return _once((prefix[:-1], module) for prefix, module in self._walk())

    def modules(self) -> Iterator[Module]:
        """Itself and every module below it."""
        return (module for _, module in self.named_modules())

    def named_parameters(self, *, recurse: bool = True) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, with its dotted name."""
        owners = self._walk() if recurse else [("", self)]
        return _once((at + name, x) for at, m in owners for name, x in m._members(Parameter))

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once."""
        return (x for _, x in self.named_parameters(recurse=recurse))

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        """Each buffer once, with its dotted name."""
        return _once((at + name, x) for at, m in self._walk() for name, x in m._own_buffers())

    def buffers(self) -> Iterator[Tensor]:
        """Each buffer once."""
        return (x for _, x in self.named_buffers())

    def state_dict(self) -> dict[str, Tensor]:
        """Views of its parameters and buffers, under the names that PyTorch gives them."""
        state: dict[str, Tensor] = {}
        for prefix, module in self._walk():
            kept = [(name, x) for name, x in module._own_buffers() if module._buffers[name]]
            state |= {prefix + name: x.detach() for name, x in module._members(Parameter) + kept}
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> UnmatchedKeys:
        """Copies in tensors or arrays of any library. If it raises, nothing has changed."""
        own = self.state_dict()
        unmatched = UnmatchedKeys(
            [name for name in own if name not in state_dict],
            [name for name in state_dict if name not in own],
        )
        if strict and any(unmatched):
            raise InvalidArgument(
                f"load_state_dict: the state lacks {unmatched.missing_keys}, and "
                f"{type(self).__name__} lacks {unmatched.unexpected_keys}"
            )
        sources = {name: as_source(state_dict[name]) for name in own if name in state_dict}
        for name, source in sources.items():
            if source.shape != own[name].shape:
                raise InvalidArgument(
                    f"load_state_dict: {name} must have shape {own[name].shape}, got {source.shape}"
                )
        for name, source in sources.items():
            own[name].copy_(source)
        return unmatched

    def to(
        self: _Self, device: DeviceLike | DType | None = None, dtype: DType | None = None
    ) -> _Self:
        """Moves its parameters and buffers, and converts those that are floats."""
        if isinstance(device, DType):
            if dtype is not None:
                raise TypeError(f"Module.to: {dtype} cannot follow a type")
            device, dtype = None, device
        if dtype is not None and not dtype.is_floating_point:
            raise TypeError(f"Module.to: needs a floating-point type, got {dtype}")
        target = None if device is None else resolve(device)
        for x in (*self.parameters(), *self.buffers()):
            x.data = x.detach().to(target, dtype if x.is_floating_point() else None)
        return self

    def cpu(self: _Self) -> _Self:
        """Moves it to the host's memory."""
        return self.to(host())

    def float(self: _Self) -> _Self:
        """Converts it to float32."""
        return self.to(DType.float32)

    def double(self: _Self) -> _Self:
        """Converts it to float64."""
        return self.to(DType.float64)

    def train(self: _Self, mode: bool = True) -> _Self:
        """Sets `training` on every module, for dropout and batch norm."""
        if not isinstance(mode, bool):
            raise InvalidArgument(f"Module.train: mode is True or False, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: _Self) -> _Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self: _Self, requires_grad: bool = True) -> _Self:
        """Freezes or unfreezes its parameters."""
        for x in self.parameters():
            x.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forgets its parameters' gradients."""
        clear_gradients(self.parameters(), set_to_none)

    def apply(self: _Self, fn: Callable[[Module], object]) -> _Self:
        """Calls `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def extra_repr(self) -> str:
        """The settings that printing it shows: by default, its numbers, strings and tuples."""
        plain = [(k, v) for k, v in vars(self).items() if isinstance(v, int | float | str | tuple)]
        return ", ".join(f"{k}={v!r}" for k, v in plain if k != "training" and k[0] != "_")

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}" for name, child in self._members(Module)]
        if not lines:
            return f"{type(self).__name__}({self.extra_repr()})"
        body = "\n".join(filter(None, [self.extra_repr(), *lines]))
        return f"{type(self).__name__}(\n{textwrap.indent(body, '  ')}\n)"


def _once(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for pair in named:
        first.setdefault(id(pair[1]), pair)
    return iter(first.values())


def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for x in parameters:
        if set_to_none:
            x.grad = None
        elif x.grad is not None:
            x.grad.zero_()


class ModuleList(Module):
    """A list of modules, named by their positions."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(modules or ())

    def append(self: _List, module: Module) -> _List:
        """Adds one at the end."""
        # A slice of a Sequential keeps its names, so the next number may be taken.
        names = map(str, itertools.count(len(self)))
        self.add_module(next(name for name in names if name not in vars(self)), module)
        return self

    def extend(self: _List, modules: Iterable[Module]) -> _List:
        """Adds several."""
        for module in modules:
            self.append(module)
        return self

    def __iter__(self) -> Iterator[Module]:
        return (module for _, module in self._members(Module))

    def __len__(self) -> int:
        return len(self._members(Module))

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._members(Module)[index][1]
        part = self._members(Module)[index]
        return (
            Sequential(dict(part))
            if isinstance(self, Sequential)
            else ModuleList(dict(part).values())
        )

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._members(Module)[index][0], module)


_List = TypeVar("_List", bound=ModuleList)


class Sequential(ModuleList):
    """Modules applied in order. Give it modules, or one dictionary of them."""

    def __init__(self, *args: Module | Mapping[str, Module]) -> None:
        for given in args:
            named = given if isinstance(given, Mapping) else {str(len(self)): given}
            for name, module in named.items():
                self.add_module(name, module)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleDict(Module):
    """A dictionary of modules, which are also its attributes."""

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        for name, module in dict(modules or {}).items():
            self[name] = module

    def items(self) -> list[tuple[str, Module]]:
        """Names and modules, in the order in which they were added."""
        return self._members(Module)

    def keys(self) -> list[str]:
        """The names."""
        return [name for name, _ in self.items()]

    def values(self) -> list[Module]:
        """The modules."""
        return [module for _, module in self.items()]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.items())

    def __getitem__(self, name: str) -> Any:
        return dict(self.items())[name]

    def __setitem__(self, name: str, module: Module) -> None:
        if hasattr(type(self), name):
            raise KeyError(f"ModuleDict: {name!r} is the name of a method")
        self.add_module(name, module)
