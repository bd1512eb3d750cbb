"""PyTorch's interface to the optimizers of cleat::nn."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from cleat import _core
from cleat._creation import zeros_like
from cleat._errors import InvalidArgument, Unsupported
from cleat._exchange import as_source
from cleat._tensor import Tensor
from cleat.autograd import enable_grad
from cleat.nn._module import clear_gradients

Parameters: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]]
_Maker: TypeAlias = Callable[[Mapping[str, Any]], _core.Optimizer]


# PyTorch's settings that change the result when they are on. Other keys are the user's own.
_LACKED = "amsgrad centered dampening initial_accumulator_value lr_decay maximize".split()


def _supported(entries: Mapping[str, Any]) -> Mapping[str, Any]:
    if lacked := [key for key in _LACKED if entries.get(key)]:
        raise Unsupported(f"cleat's optimizers have no {' or '.join(lacked)}")
    return entries


class _Group(dict[str, Any]):
    """An entry of `param_groups`, with the optimizer that does its work."""

    def __init__(self, entries: Mapping[str, Any], settings: Iterable[str], make: _Maker) -> None:
        super().__init__(_supported(entries))
        self._settings = [name for name in settings if name != "lr"]
        self._make = make
        self._made: _core.Optimizer | None = None
        self._made_with: list[Any] = []
        self.optimizer()

    # A recorded step runs no Python, so a new rate has to reach the device when it is set.
    def __setitem__(self, key: str, value: Any) -> None:
        if key == "lr" and self._made is not None:
            self._made.set_learning_rate(value)
        super().__setitem__(key, value)

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, value in _supported(dict(*args, **kwargs)).items():
            self[key] = value

    def __reduce__(self) -> Any:
        return dict, (dict(self),)

    def optimizer(self) -> _core.Optimizer | None:
        """Made anew, with the old one's state, if a setting has changed or a parameter moved."""
        old, settings = self._made, [self[name] for name in self._settings]
        if self["params"] and not (
            old and old.holds(self["params"]) and settings == self._made_with
        ):
            self._made, self._made_with = self._make(self), settings
            if old is not None:
                self._made.load_state(self._made.state() | old.state())
        return self._made

    def state(self) -> list[dict[str, Tensor]]:
        states: list[dict[str, Tensor]] = [{} for _ in self["params"]]
        optimizer = self.optimizer()
        for key, tensor in optimizer.state().items() if optimizer else ():
            position, name = key.split(".")
            states[int(position)][name] = tensor
        return states


class Optimizer:
    """The base of the optimizers. `params` are tensors, or dictionaries of them and their settings.

    It moves each group's parameters into one block, so that a step is one pass. Views of them
    that were taken earlier stay behind. A group has one device and one type.
    """

    def __init__(self, params: Parameters, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("An optimizer takes an iterable of tensors, not one tensor")
        given: list[Any] = list(params)
        if not given:
            raise InvalidArgument("Optimizer: there are no parameters")
        self.defaults = defaults
        self._groups: list[_Group] = []
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.defaults, self.param_groups, self.state_dict()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Optimizer.__init__(self, state[1], state[0])
        self.load_state_dict(state[2])

    @staticmethod
    def _make(group: Mapping[str, Any]) -> _core.Optimizer:
        raise NotImplementedError("Optimizer is only a base; to write your own, use no_grad")

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """Each group's `params` and settings. A new `lr` also reaches steps that were recorded."""
        return list(self._groups)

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
        self._groups.append(_Group(entries, self.defaults, self._make))

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forgets the gradients."""
        for group in self._groups:
            clear_gradients(group["params"], set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters that have a gradient, after calling `closure`, if there is one."""
        loss = None if closure is None else enable_grad()(closure)()
        for group in self._groups:
            if optimizer := group.optimizer():
                optimizer.step()
        return loss

    def state_dict(self) -> dict[str, Any]:
        """Its `state`, whose moments are views, and its `param_groups`, in PyTorch's layout."""
        states: list[dict[str, Tensor]] = []
        groups = []
        for group in self._groups:
            first = len(states)
            states += group.state()
            groups.append(group | {"params": list(range(first, len(states)))})
        return {"state": dict(enumerate(states)), "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes such a dictionary, or PyTorch's. Load it before recording a step."""
        saved = state_dict["param_groups"]
        sizes = [[len(group["params"]) for group in groups] for groups in (saved, self._groups)]
        if sizes[0] != sizes[1]:
            raise InvalidArgument(f"The state has groups of {sizes[0]}, not of {sizes[1]}")
        for group, source in zip(self._groups, saved, strict=True):
            group.update({key: value for key, value in source.items() if key != "params"})
            if optimizer := group.optimizer():
                # PyTorch has no entry for a parameter that has taken no step.
                state = {key: zeros_like(x) for key, x in optimizer.state().items()}
                for position, number in enumerate(source["params"]):
                    for name, value in state_dict["state"].get(number, {}).items():
                        if value is not None:
                            state[f"{position}.{name}"] = as_source(value)
                optimizer.load_state(state)


class SGD(Optimizer):
    """Gradient descent, with momentum."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        *,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        settings = {"momentum": momentum, "weight_decay": weight_decay, "nesterov": nesterov}
        super().__init__(params, {"lr": lr, **settings})

    @staticmethod
    def _make(group: Mapping[str, Any]) -> _core.Optimizer:
        return _core.sgd(*_values(group, "momentum", "nesterov", "weight_decay"))


class Adam(Optimizer):
    """Adam, with the weight decay added to the gradient."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )

    @staticmethod
    def _make(group: Mapping[str, Any]) -> _core.Optimizer:
        return _core.adam(*_values(group, "betas", "eps", "weight_decay"))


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
        super().__init__(params, lr, betas, eps, weight_decay)

    @staticmethod
    def _make(group: Mapping[str, Any]) -> _core.Optimizer:
        return _core.adam_w(*_values(group, "betas", "eps", "weight_decay"))


class RMSprop(Optimizer):
    """Divides by the root of a moving mean of squared gradients."""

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

    @staticmethod
    def _make(group: Mapping[str, Any]) -> _core.Optimizer:
        return _core.rms_prop(*_values(group, "alpha", "eps", "momentum", "weight_decay"))


class Adagrad(Optimizer):
    """Divides by the root of the sum of squared gradients."""

    def __init__(
        self, params: Parameters, lr: float = 1e-2, *, weight_decay: float = 0, eps: float = 1e-10
    ) -> None:
        super().__init__(params, {"lr": lr, "eps": eps, "weight_decay": weight_decay})

    @staticmethod
    def _make(group: Mapping[str, Any]) -> _core.Optimizer:
        return _core.adagrad(*_values(group, "eps", "weight_decay"))


class Adadelta(Optimizer):
    """Scales each step by the size of the recent ones."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay})

    @staticmethod
    def _make(group: Mapping[str, Any]) -> _core.Optimizer:
        return _core.adadelta(*_values(group, "rho", "eps", "weight_decay"))


def _values(group: Mapping[str, Any], *names: str) -> list[Any]:
    return [group[name] for name in ("params", "lr", *names)]
