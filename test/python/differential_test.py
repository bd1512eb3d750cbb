"""The public functions against NumPy, on seeded random shapes, strides, types and values.

    differential_test.py                      quick, much as in the suite
    differential_test.py --long               100 times as many cases
    differential_test.py --kind norm --seed 0 --first 17 --cases 1     what a failure prints

It runs on every device, or on CLEAT_DEVICE's.
"""

import argparse
import sys
import time

import numpy as np

import cleat
from differential import KINDS, Case
from harness import SPECS, Test, on_every_device

# Of each kind. On OpenCL, nearly every case has kernels to compile.
QUICK = {"cpu": 100, "opencl": 1}
LONG = 100
# Their first cases take OpenCL half a minute, so the suite leaves them to conformance there.
SLOW_TO_COMPILE = ("softmax", "label_loss", "norm")


def failures(device, kind, seed, numbers):
    """Describes each of these cases that fails."""
    for number in numbers:
        case = Case(device, kind, seed, number)
        try:
            with np.errstate(all="ignore"):
                KINDS[kind](case)
        except Exception as error:
            yield (
                f"--kind {kind} --seed {seed} --first {number} --cases 1, on {device}\n"
                f"  {'; '.join(case.notes)}\n  {type(error).__name__}: {error}"
            )


class DifferentialTest(Test):
    @on_every_device
    def test_functions_agree_with_numpy(self, device):
        for kind in KINDS:
            if device.type == "opencl" and kind in SLOW_TO_COMPILE:
                continue
            with self.subTest(kind=kind):
                found = list(failures(device, kind, 0, range(QUICK[device.type])))
                self.assertFalse(bool(found), "\n" + "\n".join(found[:10]))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--long", action="store_true")
    parser.add_argument("--kind", choices=KINDS, action="append")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--cases", type=int, help="how many of each kind")
    flags = parser.parse_args()
    has_failed = False
    for device in map(cleat.Device, SPECS):
        count = flags.cases or QUICK[device.type] * (LONG if flags.long else 1)
        for kind in flags.kind or KINDS:
            start, wrong = time.monotonic(), 0
            for text in failures(device, kind, flags.seed, range(flags.first, flags.first + count)):
                print(text, flush=True)
                wrong += 1
            seconds = time.monotonic() - start
            print(f"{kind} on {device}: {wrong} of {count} wrong, {seconds:.1f} s", flush=True)
            has_failed |= wrong > 0
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
