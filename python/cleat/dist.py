"""Collectives over MPI, among the processes that `mpirun` started. Alone, a process is rank 0 of 1.

Every rank makes the same calls in the same order. They are ordered like any other op, can be
recorded, and have no gradient. A rank that exits with an error ends them all.
"""

from __future__ import annotations

from cleat import _core
from cleat._errors import InvalidArgument
from cleat._tensor import Tensor

__all__ = [
    "all_gather", "all_reduce", "barrier", "broadcast", "get_local_rank", "get_rank",
    "get_world_size",
]  # fmt: skip


def get_rank() -> int:
    """This process's number, from 0."""
    return _core.rank()


def get_world_size() -> int:
    """The number of ranks."""
    return _core.world_size()


def get_local_rank() -> int:
    """This process's number among those on its machine."""
    return _core.local_rank()


def all_reduce(tensor: Tensor, op: str = "sum") -> Tensor:
    """Makes each element the `"sum"`, `"avg"`, `"max"` or `"min"` of all ranks', in place."""
    if op not in _core.Combine.__members__:
        raise InvalidArgument(f"all_reduce: op is 'sum', 'avg', 'max' or 'min', got {op!r}")
    _core.all_reduce(tensor, _core.Combine[op])
    return tensor


def broadcast(tensor: Tensor, src: int = 0) -> Tensor:
    """Makes the tensor what it is on rank `src`, in place."""
    _core.broadcast(tensor, src)
    return tensor


def all_gather(tensor: Tensor) -> Tensor:
    """Every rank's tensor, along a new first axis."""
    return _core.all_gather(tensor)


def barrier() -> None:
    """Returns when every rank has called it."""
    _core.barrier()
