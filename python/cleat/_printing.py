"""A tensor as text."""

import sys

import numpy as np

from cleat import _core, _exchange
from cleat._types import Tensor


def describe(x: Tensor, name: str) -> str:
    options = np.get_printoptions()
    is_long = x.numel() > options["threshold"]
    details = [f"shape={x.shape}"] if is_long or x.numel() == 0 else []
    details += [f"dtype={x.dtype.name}", f"device='{x.device}'"]
    details += ["requires_grad=True"] if x.requires_grad else []
    if _core.is_recording():
        return f"{name}(<not read in a recording>, {', '.join(details)})"
    # Only the corners that get printed leave the device, with a spare row where "..." goes.
    shown, edge = x.detach(), options["edgeitems"]
    for axis, size in enumerate(x.shape if is_long else ()):
        if size > 2 * edge:
            shown = shown[(*[slice(None)] * axis, [*range(edge + 1), *range(-edge, 0)])]
    values = np.array2string(
        _exchange.to_numpy(shown, copy=True),
        separator=", ",
        prefix=f"{name}(",
        precision=min(options["precision"], 4),
        threshold=0 if is_long else sys.maxsize,
    )
    return f"{name}({values}, {', '.join(details)})"
