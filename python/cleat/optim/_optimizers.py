"""PyTorch's interface to the optimizers of cleat::nn."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from cleat import _core, _recording
from cleat._creation import zeros_like
from cleat._errors import InvalidArgument, Unsupported
from cleat._exchange import as_source
from cleat._tensor import Tensor
from cleat.autograd import enable_grad
from cleat.nn._module import clear_gradients

Parameters: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]]
_State: TypeAlias = dict[str, Tensor]

# PyTorch's settings that change the result when they are on. Other keys are the user's own.
_LACKED = frozenset(
    "amsgrad centered dampening differentiable initial_accumulator_value lr_decay maximize".split()
)


class _Made(NamedTuple):
    """An optimizer of the core, and what it was made from."""

    core: _core.Optimizer
    params: list[Tensor]
    settings: list[Any]

    def states(self) -> list[_State]:
        states: list[_State] = [{} for _ in self.params]
        for key, tensor in self.core.state().items():
            position, name = key.split(".")
            states[int(position)][name] = tensor
        return states

    def load(self, states: Iterable[_State]) -> None:
        """What is missing becomes zeros, as it is before a parameter's first step."""
        whole: _State = {}
        for position, (own, given) in enumerate(zip(self.states(), states, strict=True)):
            for name, x in own.items():
                whole[f"{position}.{name}"] = given[name] if name in given else zeros_like(x)
        self.core.load_state(whole)


class _Group(dict[str, Any]):
    """An entry of `param_groups`, with the optimizer that does its work."""

    def __init__(self, entries: Mapping[str, Any], kind: type[Optimizer]) -> None:
        self._kind = kind
        self._made: _Made | None = None
        self.update(entries)
        self.made()

    def __setitem__(self, key: str, value: Any) -> None:
        value = self._kind._accepted(key, value)
        # A recorded step reads the rate on the device.
        if key == "lr" and self._made is not None:
            self._made.core.set_learning_rate(value)
        super().__setitem__(key, value)

    # A dictionary's own versions of these would pass __setitem__ by.
    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def setdefault(self, key: str, default: Any = None, /) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def __ior__(self, entries: Any) -> _Group:  # type: ignore[override, misc]
        self.update(entries)
        return self

    def __reduce__(self) -> Any:
        return dict, (dict(self),)

    def _settings(self) -> list[Any]:
        return list(map(self.get, self._kind._settings))

    def _fits(self, made: _Made) -> bool:
        return self._settings() == made.settings and made.core.holds(self["params"])

    def made(self) -> _Made | None:
        """Made anew if a setting or a parameter has changed."""
        if not self["params"]:
            return None
        if self._made is None or not self._fits(self._made):
            core = self._kind._make(self["params"], self["lr"], *self._settings())
            self._switch_to(_Made(core, list(self["params"]), self._settings()))
        return self._made

    def _switch_to(self, new: _Made) -> None:
        if old := self._made:
            states = dict(zip(map(id, old.params), old.states(), strict=True))
            pairs = zip(new.params, new.states(), strict=True)
            new.load([own | states.get(id(x), {}) for x, own in pairs])
            new.core.set_learning_rate(self["lr"])
        self._made = new

    def step(self) -> None:
        made = self.made()
        if made:
            made.core.step()
        if _core.is_recording():
            _recording.before_each_run((id(self), id(made)), partial(self._return_to, made))

    def _return_to(self, recorded: _Made | None) -> None:
        if not (self._fits(recorded) if recorded else not self["params"]):
            now = self._settings()
            pairs = zip(
                self._kind._settings, now, recorded.settings if recorded else now, strict=True
            )
            changed = [name for name, new, old in pairs if new != old]
            raise InvalidArgument(
                f"Sequence: a group of {self._kind.__name__} has changed its "
                f"{', '.join(changed) or 'parameters or their memory'} since it was recorded. "
                "Change that back, or record a new sequence"
            )
        if recorded and recorded is not self._made:  # A step was taken with other settings.
            self._switch_to(recorded)


class Optimizer:
    """The base of the optimizers. `params` are tensors, or dictionaries of them and their settings.

    A group has one device and one type.
    """

    _settings: tuple[str, ...] = ()  # What `_make` takes after the parameters and the rate.

    def __init__(self, params: Parameters, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("An optimizer takes an iterable of tensors, not one tensor")
        given: list[Any] = list(params)
        if not given:
            raise InvalidArgument("Optimizer: there are no parameters")
        self.defaults = defaults
        self._groups: list[Any] = []
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.defaults, self.param_groups, self.state_dict()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Optimizer.__init__(self, state[1], state[0])
        self.load_state_dict(state[2])

    @staticmethod
    def _make(*arguments: Any) -> _core.Optimizer:
        raise NotImplementedError("Optimizer is only a base; to write your own, use no_grad")

    @classmethod
    def _accepted(cls, key: str, value: Any) -> Any:
        """A group's entry, in a form that cannot change unseen."""
        if key in _LACKED and value:
            raise Unsupported(f"cleat's optimizers have no {key}")
        if key != "lr" and key not in cls._settings:
            return value
        if isinstance(value, tuple | list):
            return tuple(cls._accepted(key, each) for each in value)
        if hasattr(value, "__dlpack__"):
            raise TypeError(f"Optimizer: {key} is a number, got {type(value).__name__}; use item()")
        return value

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """Each group's `params` and settings. A new `lr` also reaches steps that were recorded."""
        return self._groups

    def _own_groups(self) -> list[_Group]:
        for group in self._groups:
            if not isinstance(group, _Group):
                raise TypeError("Optimizer: change a group's entries, or use add_param_group")
        if _core.is_recording():
            _recording.before_each_run(id(self), partial(self._require_groups, list(self._groups)))
        return self._groups

    def _require_groups(self, recorded: list[_Group]) -> None:
        if len(self._groups) != len(recorded) or any(map(operator.is_not, self._groups, recorded)):
            raise InvalidArgument(
                f"Sequence: {type(self).__name__} has other groups than when it was recorded; "
                "record a new sequence"
            )

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds parameters, with settings that replace the defaults."""
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else list(given)
        known = {id(x) for group in self._groups for x in group["params"]}
        for x in params:
            if not isinstance(x, Tensor):
                raise TypeError(f"Optimizer: parameters are tensors, got {type(x).__name__}")
            if id(x) in known or not x.is_leaf:
                raise InvalidArgument("Optimizer: a parameter is listed twice, or is no leaf")
            known.add(id(x))
        entries = self.defaults | param_group | {"params": params}
        self._groups.append(_Group(entries, type(self)))

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forgets the gradients."""
        for group in self._own_groups():
            clear_gradients(group["params"], set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters that have a gradient, after calling `closure`, if there is one."""
        loss = None if closure is None else enable_grad()(closure)()
        for group in self._own_groups():
            group.step()
        return loss

    def state_dict(self) -> dict[str, Any]:
        """Its `state`, whose moments are views, and its `param_groups`, in PyTorch's layout."""
        states: list[_State] = []
        groups = []
        for group in self._own_groups():
            first = len(states)
            states += made.states() if (made := group.made()) else []
            groups.append(group | {"params": list(range(first, len(states)))})
        return {"state": dict(enumerate(states)), "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes such a dictionary, or PyTorch's."""
        groups, saved = self._own_groups(), state_dict["param_groups"]
        sizes = [[len(group["params"]) for group in each] for each in (saved, groups)]
        if sizes[0] != sizes[1]:
            raise InvalidArgument(f"The state has groups of {sizes[0]}, not of {sizes[1]}")
        pairs = zip(groups, saved, strict=True)
        loaded = [
            self._read(source, group["params"], state_dict["state"]) for group, source in pairs
        ]
        for group, (entries, states) in zip(groups, loaded, strict=True):
            group.update(entries)
            for key in group.keys() - entries.keys():
                del group[key]
            if made := group.made():
                made.load(states)

    def _read(
        self, saved: Mapping[str, Any], params: list[Tensor], states: Mapping[int, Any]
    ) -> tuple[dict[str, Any], list[_State]]:
        """A saved group's entries and states, checked so that a wrong one changes nothing."""
        entries = {key: self._accepted(key, value) for key, value in self._as_loaded(saved).items()}
        if missing := [name for name in ("lr", *self._settings) if name not in entries]:
            raise InvalidArgument(
                f"The state is another optimizer's: it has no {', '.join(missing)}"
            )
        own = []
        for x, number in zip(params, saved["params"], strict=True):
            given = states.get(number, {}).items()
            own.append({name: as_source(value) for name, value in given if value is not None})
            for name, source in own[-1].items():
                if source.shape != (() if name == "step" else x.shape):
                    raise InvalidArgument(
                        f"The state's {name} of shape {source.shape} does not fit parameter "
                        f"{number}, of shape {x.shape}"
                    )
        return entries | {"params": params}, own

    def _as_loaded(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        return dict(saved)


class SGD(Optimizer):
    """Gradient descent, with momentum."""

    _settings = "momentum", "nesterov", "weight_decay"
    _make = staticmethod(_core.sgd)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        *,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        if nesterov and momentum <= 0:
            raise InvalidArgument("SGD: nesterov needs a momentum")
        settings = {"momentum": momentum, "weight_decay": weight_decay, "nesterov": nesterov}
        super().__init__(params, {"lr": lr, **settings})


class Adam(Optimizer):
    """Adam, with the weight decay added to the gradient unless it is decoupled."""

    _settings = "betas", "eps", "weight_decay", "decoupled_weight_decay"

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        decoupled_weight_decay: bool = False,
    ) -> None:
        decay = {"weight_decay": weight_decay, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, **decay})

    @staticmethod
    def _make(*arguments: Any) -> _core.Optimizer:
        *others, is_decoupled = arguments
        return (_core.adam_w if is_decoupled else _core.adam)(*others)

    def _as_loaded(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        return {"decoupled_weight_decay": False, **saved}


class AdamW(Adam):
    """Adam, with the weight decay applied to the weights."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, decoupled_weight_decay=True)

    def _as_loaded(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        return {**saved, "decoupled_weight_decay": True}


class RMSprop(Optimizer):
    """Divides by the root of a moving mean of squared gradients."""

    _settings = "alpha", "eps", "momentum", "weight_decay"
    _make = staticmethod(_core.rms_prop)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
    ) -> None:
        settings = {"alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, {"lr": lr, **settings})


class Adagrad(Optimizer):
    """Divides by the root of the sum of squared gradients."""

    _settings = "eps", "weight_decay"
    _make = staticmethod(_core.adagrad)

    def __init__(
        self, params: Parameters, lr: float = 1e-2, *, weight_decay: float = 0, eps: float = 1e-10
    ) -> None:
        super().__init__(params, {"lr": lr, "eps": eps, "weight_decay": weight_decay})


class Adadelta(Optimizer):
    """Scales each step by the size of the recent ones."""

    _settings = "rho", "eps", "weight_decay"
    _make = staticmethod(_core.adadelta)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay})
