"""These pass as one rank. project/ranks_test.py runs them as three."""

import numpy as np

import cleat
from cleat import dist
from harness import Test, on_every_device


class DistTest(Test):
    @on_every_device
    def test_collectives(self, device):
        everyone = np.arange(dist.get_world_size() * 2, dtype=np.float32).reshape(-1, 2)
        self.assertEqual(dist.get_local_rank(), dist.get_rank())

        def own():
            return cleat.asarray(everyone[dist.get_rank()], device=device, copy=True)

        for op, expected in {"sum": np.sum, "avg": np.mean, "max": np.max, "min": np.min}.items():
            x = own()
            self.assertIs(dist.all_reduce(x, op), x)
            self.same(x, expected(everyone, axis=0))
        self.same(dist.broadcast(own(), len(everyone) - 1), everyone[-1])
        self.same(dist.all_gather(own()), everyone)
        dist.barrier()

    def test_bad_arguments_name_the_cause(self):
        with self.assertRaisesRegex(ValueError, "got 'product'"):
            dist.all_reduce(cleat.ones(1), "product")
        with self.assertRaisesRegex(ValueError, "the root must be in"):
            dist.broadcast(cleat.ones(1), -1)
