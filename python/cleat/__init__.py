"""Tensors and training on any OpenCL device and on the CPU.

Functions follow the Python array API standard; `cleat.nn`, `cleat.optim` and the methods of
`Tensor` follow PyTorch.
"""

from math import e, inf, nan, pi

from cleat import autograd, dist, job, nn, optim, utils
from cleat._autocast import autocast
from cleat._core import (
    Device,
    DeviceInfo,
    Event,
    MemoryStats,
    ProfileRecord,
    abs,
    add,
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    ceil,
    cos,
    devices,
    divide,
    dtype,
    equal,
    erf,
    exp,
    expm1,
    floor,
    floor_divide,
    greater,
    greater_equal,
    is_grad_enabled,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    log,
    log1p,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    manual_seed,
    matmul,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    pow,
    relu,
    remainder,
    round,
    sigmoid,
    sign,
    sin,
    sqrt,
    subtract,
    tanh,
)
from cleat._core import version as __version__
from cleat._creation import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    rand,
    randint,
    randn,
    randperm,
    tril,
    triu,
    zeros,
    zeros_like,
)
from cleat._devices import (
    Kernel,
    Sequence,
    Stream,
    get_default_device,
    local_memory,
    read,
    set_default_device,
    write,
)
from cleat._dtypes import astype, can_cast, finfo, iinfo, isdtype, result_type
from cleat._errors import (
    DeviceFailure,
    Error,
    InvalidArgument,
    OutOfMemory,
    OutOfRange,
    Unsupported,
)
from cleat._exchange import asarray, from_dlpack, from_numpy, tensor
from cleat._files import load_idx, load_npy, load_safetensors, save_npy, save_safetensors
from cleat._functions import (
    all,
    any,
    argmax,
    argmin,
    argsort,
    clip,
    cumulative_sum,
    max,
    mean,
    min,
    nonzero,
    positive,
    reciprocal,
    searchsorted,
    sort,
    square,
    std,
    sum,
    take,
    take_along_axis,
    var,
    vecdot,
    where,
)
from cleat._manipulation import (
    broadcast_arrays,
    broadcast_to,
    cat,
    concat,
    expand_dims,
    flatten,
    flip,
    matrix_transpose,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
    stack,
    unstack,
)
from cleat._tensor import Tensor
from cleat._tuning import tune
from cleat.autograd import enable_grad, no_grad

bool = dtype.bool
uint8 = dtype.uint8
int8 = dtype.int8
int16 = dtype.int16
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
    "argsort", "asarray", "astype", "autocast", "autograd", "bfloat16", "bitwise_and",
    "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "bool", "broadcast_arrays", "broadcast_to", "can_cast", "cat", "ceil", "clip", "concat", "cos",
    "cumulative_sum", "device", "devices", "dist", "divide", "dtype", "e", "empty", "empty_like",
    "enable_grad", "equal", "erf", "exp", "expand_dims", "expm1", "eye", "finfo", "flatten", "flip",
    "float", "float16", "float32", "float64", "floor", "floor_divide", "from_dlpack", "from_numpy",
    "full", "full_like", "get_default_device", "greater", "greater_equal", "iinfo", "inf", "int16",
    "int32", "int64", "int8", "is_grad_enabled", "isdtype", "isfinite", "isinf", "isnan", "job",
    "less", "less_equal", "linspace", "load_idx", "load_npy", "load_safetensors", "local_memory",
    "log", "log1p", "logical_and", "logical_not", "logical_or", "logical_xor", "long",
    "manual_seed", "matmul", "matrix_transpose", "max", "maximum", "mean", "min", "minimum",
    "moveaxis", "multiply", "nan", "negative", "newaxis", "nn", "no_grad", "nonzero", "not_equal",
    "ones", "ones_like", "optim", "permute_dims", "pi", "positive", "pow", "rand", "randint",
    "randn", "randperm", "read", "reciprocal", "relu", "remainder", "reshape", "result_type",
    "round", "save_npy", "save_safetensors", "searchsorted", "set_default_device", "sigmoid",
    "sign", "sin", "sort", "sqrt", "square", "squeeze", "stack", "std", "subtract", "sum", "take",
    "take_along_axis", "tanh", "tensor", "tril", "triu", "tune", "uint8", "unstack", "utils", "var",
    "vecdot", "where", "write", "zeros", "zeros_like",
]  # fmt: skip
