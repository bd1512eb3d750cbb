"""Tensors and training on any OpenCL device and on the CPU.

Functions follow the Python array API standard; `cleat.nn`, `cleat.optim` and the methods of
`Tensor` follow PyTorch.
"""

from math import e, inf, nan, pi
from cleat import autograd, nn, optim
from cleat._core import Device, DeviceFailure, DeviceInfo, Error, Event, InvalidArgument, MemoryStats, OutOfMemory, OutOfRange, ProfileRecord, Unsupported, devices, dtype, is_grad_enabled, manual_seed, matmul, negative, abs, sign, floor, ceil, round, sqrt, exp, expm1, log, log1p, sin, cos, tanh, erf, sigmoid, relu, logical_not, isnan, isinf, isfinite, add, subtract, multiply, divide, floor_divide, remainder, pow, maximum, minimum, equal, not_equal, less, less_equal, greater, greater_equal, logical_and, logical_or, logical_xor
from cleat._creation import empty, zeros, ones, full, empty_like, zeros_like, ones_like, full_like, arange, linspace, eye, tril, triu, rand, randn, randint, randperm
from cleat._devices import get_default_device, set_default_device, Stream, Sequence, read, write, Kernel
from cleat._dtypes import astype, result_type, can_cast, isdtype, finfo, iinfo
from cleat._exchange import asarray, tensor, from_dlpack, from_numpy
from cleat._files import load_safetensors, save_safetensors, load_npy, save_npy, load_idx
from cleat._functions import positive, square, reciprocal, clip, where, sum, mean, var, std, max, min, argmax, argmin, all, any, vecdot, take, take_along_axis, nonzero
from cleat._manipulation import reshape, flatten, expand_dims, squeeze, permute_dims, matrix_transpose, moveaxis, broadcast_to, broadcast_arrays, concat, cat, stack, unstack, flip
from cleat._tensor import Tensor
from cleat.autograd import no_grad, enable_grad
from cleat._core import version as __version__

bool = dtype.bool
uint8 = dtype.uint8
int32 = dtype.int32
int64 = dtype.int64
float16 = dtype.float16
bfloat16 = dtype.bfloat16
float32 = dtype.float32
float64 = dtype.float64
newaxis = None

# PyTorch's spellings.
device = Device
float = float32
long = int64

__all__ = [
    "Device", "DeviceFailure", "DeviceInfo", "Error", "Event", "InvalidArgument", "Kernel",
    "MemoryStats", "OutOfMemory", "OutOfRange", "ProfileRecord", "Sequence", "Stream", "Tensor",
    "Unsupported", "__version__", "abs", "add", "all", "any", "arange", "argmax", "argmin",
    "asarray", "astype", "autograd", "bfloat16", "bool", "broadcast_arrays", "broadcast_to",
    "can_cast", "cat", "ceil", "clip", "concat", "cos", "device", "devices", "divide", "dtype", "e",
    "empty", "empty_like", "enable_grad", "equal", "erf", "exp", "expand_dims", "expm1", "eye",
    "finfo", "flatten", "flip", "float", "float16", "float32", "float64", "floor", "floor_divide",
    "from_dlpack", "from_numpy", "full", "full_like", "get_default_device", "greater",
    "greater_equal", "iinfo", "inf", "int32", "int64", "is_grad_enabled", "isdtype", "isfinite",
    "isinf", "isnan", "less", "less_equal", "linspace", "load_idx", "load_npy", "load_safetensors",
    "log", "log1p", "logical_and", "logical_not", "logical_or", "logical_xor", "long",
    "manual_seed", "matmul", "matrix_transpose", "max", "maximum", "mean", "min", "minimum",
    "moveaxis", "multiply", "nan", "negative", "newaxis", "nn", "no_grad", "nonzero", "not_equal",
    "ones", "ones_like", "optim", "permute_dims", "pi", "positive", "pow", "rand", "randint",
    "randn", "randperm", "read", "reciprocal", "relu", "remainder", "reshape", "result_type",
    "round", "save_npy", "save_safetensors", "set_default_device", "sigmoid", "sign", "sin", "sqrt",
    "square", "squeeze", "stack", "std", "subtract", "sum", "take", "take_along_axis", "tanh",
    "tensor", "tril", "triu", "uint8", "unstack", "var", "vecdot", "where", "write", "zeros",
    "zeros_like",
]  # fmt: skip
