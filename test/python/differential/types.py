"""The types by name, and their rounding without any of cleat's.

NumPy holds every float as float64, and every integer as int64.
"""

import numpy as np

# Bits of fraction, and the largest exponent.
FLOATS = {"float64": (52, 1023), "float32": (23, 127), "float16": (10, 15), "bfloat16": (7, 127)}
INTEGERS = ("int64", "int32", "uint8")
ALL = (*FLOATS, *INTEGERS, "bool")


def common(a, b):
    return "float32" if {a, b} == {"float16", "bfloat16"} else min(a, b, key=ALL.index)


def floating(dtype):
    return dtype if dtype in FLOATS else "float32"


def arithmetic(dtype):
    return "int64" if dtype not in FLOATS else common(dtype, "float32")


def rounding(dtype):
    """The relative error of one step of the arithmetic that is done on this type."""
    return 2.0 ** -(FLOATS[arithmetic(floating(dtype))][0] + 1)


def stored(values, dtype):
    """What `dtype` makes of them. Integers wrap, and floats saturate, with NaN becoming 0."""
    values = np.asarray(values)
    if dtype == "bool":
        return values != 0
    if dtype in INTEGERS:
        if values.dtype.kind != "f":
            return values.astype(dtype).astype(np.int64)
        limits = np.iinfo(dtype)
        inside = np.clip(np.nan_to_num(values), limits.min, min(limits.max, 2.0**63 - 1024))
        return np.where(values >= float(limits.max), limits.max, inside.astype(np.int64))
    if dtype != "bfloat16":
        return values.astype(dtype).astype(np.float64)
    fraction, largest = FLOATS[dtype]
    values = values.astype(np.float64)
    unit = np.maximum(np.frexp(values)[1] - 1, 1 - largest) - fraction
    nearest = np.ldexp(np.rint(np.ldexp(values, -unit)), unit)
    return np.where(np.abs(nearest) >= 2.0 ** (largest + 1), nearest * np.inf, nearest)


def extremes(dtype):
    """The values at which code goes wrong."""
    if dtype not in FLOATS:
        limits = np.iinfo("uint8" if dtype == "bool" else dtype)
        return stored([limits.min, limits.min + 1, limits.max - 1, limits.max, -1, 0, 1, 2], dtype)
    fraction, largest = FLOATS[dtype]
    least_normal = 2.0 ** (1 - largest)
    sizes = [0, least_normal * 2.0**-fraction, least_normal * 0.75, least_normal, 2.0**-fraction]
    sizes += [0.1, 0.3, 0.5 - 2.0 ** -(fraction + 2), 0.5, 1, 1.5, 2, 2.5, 3, np.pi / 2, np.pi]
    sizes += [20, 88.5, 100, 709, 40000, 2.0**fraction + 1, (2 - 2.0**-fraction) * 2.0**largest]
    return stored([np.nan, np.inf, -np.inf, *sizes, *np.negative(sizes)], dtype)
