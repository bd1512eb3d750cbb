"""Batches from tensors, files or any iterable, with PyTorch's names."""

from __future__ import annotations

import contextlib
import copy
import itertools
import operator
import random
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from cleat import _core, _random
from cleat._creation import randint
from cleat._devices import DeviceLike, Stream, host, resolve
from cleat._errors import InvalidArgument
from cleat._exchange import asarray
from cleat._files import Path, readable
from cleat._tensor import Tensor

__all__ = ["DataLoader", "Dataset", "FileDataset", "TensorDataset"]

_END = object()


class Dataset:
    """An optional base for data sets of your own, which have `__len__` and `__getitem__`."""


class _Columns(Dataset):
    """Arrays with a row for each sample, from which a whole batch is taken at once."""

    def __init__(self, shapes: list[tuple[int, ...]]) -> None:
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise InvalidArgument(f"A data set needs first axes of one length, got {shapes}")
        self._length = shapes[0][0]

    def __len__(self) -> int:
        return self._length

    def _take(self, rows: list[int]) -> tuple[Tensor, ...]:
        raise NotImplementedError


class TensorDataset(_Columns):
    """The rows of tensors or arrays."""

    def __init__(self, *tensors: Any) -> None:
        self.tensors = [x if isinstance(x, Tensor) else _on_host(x) for x in tensors]
        super().__init__([x.shape for x in self.tensors])

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(x[index] for x in self.tensors)

    def _take(self, rows: list[int]) -> tuple[Tensor, ...]:
        return tuple(x[asarray(rows, device=x.device)] for x in self.tensors)


class FileDataset(_Columns):
    """The rows of IDX, NPY or safetensors files, read as needed. `(path, name)` names a tensor."""

    def __init__(self, *files: Path | tuple[Path, str]) -> None:
        named = [each if isinstance(each, tuple) else (each, "") for each in files]
        self._files = [_core.TensorFile(readable(path), name) for path, name in named]
        super().__init__([tuple(file.shape) for file in self._files])

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        return tuple(rows[0] for rows in self._take([range(len(self))[index]]))

    def _take(self, rows: list[int]) -> tuple[Tensor, ...]:
        return tuple(file.read_rows(host(), rows) for file in self._files)


class DataLoader:
    """Batches on `device`.

    `dataset` has a length and indices, or is any iterable, which is shuffled within a window of
    `shuffle_window` samples. A sample is a number, an array, or a tuple or dictionary of those.
    With a `batch_size` of None, the samples are batches already. `manual_seed` decides the order.

    With `prefetch`, another thread makes the next batch during the loop's step, and has cleat's
    random numbers from a seed of its own. By default it is on only where it runs no code of yours:
    for a `TensorDataset` or `FileDataset` without a `collate_fn`.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool = False,
        *,
        collate_fn: Callable[[Any], Any] | None = None,
        drop_last: bool = False,
        device: DeviceLike | None = None,
        prefetch: bool | None = None,
        shuffle_window: int = 10_000,
    ) -> None:
        if (batch_size is not None and operator.index(batch_size) < 1) or shuffle_window < 1:
            raise InvalidArgument("DataLoader: batch_size and shuffle_window must be at least 1")
        if batch_size is None and drop_last:
            raise InvalidArgument("DataLoader: drop_last needs a batch_size")
        self._has_indices = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
        # PyTorch's iterable data sets inherit a __getitem__ that only raises.
        self._has_indices &= "IterableDataset" not in [c.__name__ for c in type(dataset).__mro__]
        if not self._has_indices and not isinstance(dataset, Iterable):
            raise TypeError(f"DataLoader: cannot take samples from {type(dataset).__name__}")
        self.dataset = dataset
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.collate_fn = collate_fn
        self.drop_last = drop_last
        self.device = resolve(device)
        self.prefetch = prefetch
        self.shuffle_window = shuffle_window
        self._is_spent = False

    def __len__(self) -> int:
        whole, rest = divmod(len(self.dataset), self.batch_size or 1)
        return whole + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        if self._is_spent:
            raise InvalidArgument(
                "DataLoader: a generator gives its samples only once; for several epochs, pass an "
                "object whose __iter__ starts again"
            )
        self._is_spent = isinstance(self.dataset, Iterator) and not self._has_indices
        batches = self._batches(random.Random(str(_seed() if self.shuffle else None)))
        runs_users_code = self.collate_fn is not None or not self._is_plain()
        prefetches = not runs_users_code if self.prefetch is None else self.prefetch
        if not prefetches:
            return (self._moved(batch) for batch in batches)
        return self._prefetched(batches, _seed() if runs_users_code else None)

    def _is_plain(self) -> bool:
        """Whether the data set is one of cleat's, with no `__getitem__` of a subclass."""
        getter = getattr(type(self.dataset), "__getitem__", None)
        return getter in (TensorDataset.__getitem__, FileDataset.__getitem__)

    def _moved(self, batch: Any) -> Any:
        copies = True if self.collate_fn else None  # That may fill the same array again.
        return _mapped(lambda x: asarray(x, device=self.device, copy=copies), batch)

    def _prefetched(self, batches: Iterator[Any], seed: list[int] | None) -> Iterator[Any]:
        stream = Stream(self.device) if self.device.id >= 0 else contextlib.nullcontext()

        def fetch() -> Any:
            batch = next(batches, _END)
            with stream:
                return self._moved(batch)

        def prepare(has_gradients: bool) -> None:
            _core.set_grad_enabled(has_gradients)
            if seed is not None:
                _random.draw_apart(sum(part << 16 * i for i, part in enumerate(seed)))

        with ThreadPoolExecutor(1, "cleat-loader", prepare, (_core.is_grad_enabled(),)) as worker:
            pending = worker.submit(fetch)
            while (batch := pending.result()) is not _END:
                pending = worker.submit(fetch)
                yield batch

    def _batches(self, generator: random.Random) -> Iterator[Any]:
        items: Iterator[Any]
        if self._has_indices:
            order = list(range(len(self.dataset)))
            if self.shuffle:
                generator.shuffle(order)
            items = iter(order)
        else:
            items = map(_kept, self.dataset)
            if self.shuffle:
                items = _shuffled(items, self.shuffle_window, generator)
        while group := list(itertools.islice(items, self.batch_size or 1)):
            if len(group) == (self.batch_size or 1) or not self.drop_last:
                yield self._joined(group)

    def _joined(self, group: list[Any]) -> Any:
        if self._is_plain() and self.batch_size and not self.collate_fn:
            return self.dataset._take(group)
        samples = [_kept(self.dataset[index]) for index in group] if self._has_indices else group
        if self.batch_size is None:
            return self.collate_fn(samples[0]) if self.collate_fn else samples[0]
        return (self.collate_fn or _stacked)(samples)


def _seed() -> list[int]:
    """Four numbers of 16 bits."""
    return list(randint(2**16, (4,), device=host()).tolist())


def _shuffled(samples: Iterable[Any], size: int, generator: random.Random) -> Iterator[Any]:
    window: list[Any] = []
    for sample in samples:
        window.append(sample)
        if len(window) >= size:
            chosen = generator.randrange(size)
            window[chosen], window[-1] = window[-1], window[chosen]
            yield window.pop()
    generator.shuffle(window)
    yield from window


def _on_host(array: Any) -> Tensor:
    return asarray(array, device=host())


def _like(container: list[Any] | tuple[Any, ...], parts: list[Any]) -> Any:
    return container._make(parts) if hasattr(container, "_make") else type(container)(parts)


def _stacked(samples: list[Any]) -> Any:
    first = samples[0]
    if isinstance(first, str | bytes):
        return samples
    if isinstance(first, Mapping):
        return {key: _stacked([sample[key] for sample in samples]) for key in first}
    if isinstance(first, tuple | list):
        return _like(first, [_stacked(list(column)) for column in zip(*samples, strict=True)])
    if isinstance(first, int | float) and not isinstance(first, np.generic):
        return _on_host(samples)
    shapes = {tuple(np.shape(sample)) for sample in samples}
    if len(shapes) > 1:
        raise InvalidArgument(f"DataLoader: a batch has samples of shapes {sorted(shapes)}")
    if isinstance(first, Tensor):
        return _core.concatenate([sample.unsqueeze(0) for sample in samples], 0)
    return np.stack(samples)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """With `function` applied to each array in it."""
    if isinstance(value, Mapping):
        result = copy.copy(value) if isinstance(value, dict | UserDict) else {}
        result.update({key: _mapped(function, part) for key, part in value.items()})
        return result
    if isinstance(value, tuple | list):
        return _like(value, [_mapped(function, part) for part in value])
    return function(value) if hasattr(value, "__dlpack__") else value


def _kept(sample: Any) -> Any:
    """A copy, since a data set may fill the same array again."""
    return _mapped(lambda x: x.clone() if hasattr(x, "clone") else copy.copy(x), sample)
