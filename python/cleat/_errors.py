"""cleat's exceptions. Each is also the built-in one that a Python programmer would catch."""


class Error(RuntimeError):
    """The base of cleat's exceptions. The device stays usable, unless it was lost."""

    __module__ = "cleat"

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "cleat"


class InvalidArgument(Error, ValueError):
    """A `ValueError`: an argument, spec or file is wrong."""


class OutOfRange(InvalidArgument, IndexError):
    """An `IndexError`: an axis, index or label is out of range."""


class OutOfMemory(Error, MemoryError):
    """A `MemoryError`: a tensor does not fit."""


class Unsupported(Error, NotImplementedError):
    """A `NotImplementedError`: this machine or device cannot do it."""


class DeviceFailure(Error):
    """A driver call, a kernel build or queued work failed."""
