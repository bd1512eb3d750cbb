"""PyTorch's own database of ops, with seeded samples, against its CPU."""

import random
import unittest
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import cleat.torch
from support import ON_OPENCL, assert_close

ENTRIES, SAMPLES = (12, 1) if ON_OPENCL else (None, 3)
# These are random or uninitialised, leave a sign, an order or a saved form open, or need a storage.
OPEN_ENDED = (
    "empty rand normal uniform bernoulli cauchy exponential geometric multinomial dropout rrelu "
    "fractional svd eig pca sort topk kthvalue median mode unique byte resize multi_head "
    "scaled_dot sparse jiterator batch_norm_ native_ as_strided"
).split()


def results(op, sample, device):
    def move(x):
        return x.detach().to(device, copy=True).requires_grad_(x.requires_grad)

    args, kwargs = tree_map_only(torch.Tensor, move, ((sample.input, *sample.args), sample.kwargs))
    if op.name == "tensor_split":  # Its indices stay on the CPU.
        args = (args[0], *sample.args)
    outputs = op(*args, **kwargs)
    ends, starts = (
        [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor) and x.requires_grad]
        for tree in (sample.output_process_fn_grad(outputs), (args, kwargs))
    )
    gradients = []
    if ends and starts:
        seeds = [torch.arange(y.numel()).cos().view(y.shape).to(y) for y in ends]
        gradients = torch.autograd.grad(ends, starts, seeds, materialize_grads=True)
    values = tree_leaves((outputs, gradients, args))
    return [x for x in values if isinstance(x, torch.Tensor | int | float)]


class OpInfoTest(unittest.TestCase):
    def test_results_and_gradients_are_those_of_the_cpu(self):
        warnings.simplefilter("ignore")
        chooser = random.Random(0)
        ops = [
            op
            for op in op_db
            if torch.float64 in op.supported_dtypes("cpu")
            and not any(word in op.name for word in OPEN_ENDED)
        ]
        native = 0
        for op in chooser.sample(ops, ENTRIES or len(ops)):
            torch.manual_seed(0)
            trains = op.supports_autograd and torch.float64 in op.supported_backward_dtypes("cpu")
            samples = list(op.sample_inputs("cpu", torch.float64, requires_grad=trains))
            before = cleat.torch.fallbacks()
            for sample in chooser.sample(samples, min(SAMPLES, len(samples))):
                with self.subTest(op=op.full_name, sample=sample.summary()):
                    assert_close(
                        results(op, sample, "cleat"),
                        results(op, sample, "cpu"),
                        equal_nan=True,
                    )
            native += cleat.torch.fallbacks() == before
        self.assertGreater(native, (ENTRIES or len(ops)) // 2)
