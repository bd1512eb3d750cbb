#!/usr/bin/env python3
"""Checks the tiny models of zoo.py on a device against the CPU in float32.

    zoo_check.py --device cleat [NAME...] [--bf16]      --device cpu tests this file

For each family: tied weights stay tied; inference, the loss, every gradient, and the weights and
buffers after three steps of AdamW match; a step with dropout is finite; no op falls back.

Tolerances are measured. The CPU runs again with its weights jittered by a few dozen roundings (or
in bf16), and the device may stray a few times as far as that moved each tensor. This allows for
another order of summation, a ReLU that tips over and a gradient that is zero but for rounding.
"""

import argparse
import importlib
import statistics
import sys
import warnings
from collections import Counter

import torch
import transformers
import zoo
from torch import Tensor

Values = dict[str, Tensor]  # On the CPU, under names such as "gradient of head.bias".

STEPS = 3
SPREADS = 4  # How many times the CPU's own spread is allowed.
# These three are indexed by whether bf16 is on.
JITTER = (2.0**-18, 2.0**-9)
TOLERANCE = (1e-4, 1e-2)  # Allowed besides, relative to the tensor's norm.
FLOOR = (3e-7, 3e-6)  # Of the largest gradient: one that cancels keeps its terms' rounding.


class Wrong(Exception):
    """The device did something that the CPU does not."""


def fallbacks(device: str) -> Counter[str]:
    if not device.startswith("cleat"):
        return Counter()
    return Counter(importlib.import_module("cleat.torch").fallbacks())


def host(tensor: Tensor) -> Tensor:
    return tensor.detach().cpu().double()


def flat(tensors: list[Tensor]) -> Tensor:
    return torch.cat([host(tensor).flatten() for tensor in tensors])


def build(name: str, bf16: bool, jitter: float = 0.0, seed: int = 0) -> zoo.Case:
    """A tiny case, changed so that errors show and rounding doesn't."""
    case = zoo.FAMILIES[name]("tiny")
    fixed, varied = torch.Generator().manual_seed(0), torch.Generator().manual_seed(seed)
    for tensor in case.model.state_dict().values():
        if tensor.is_floating_point():
            constant = (tensor == 0) | (tensor.min() == tensor.max())  # It would hide its op.
            tensor += constant * 0.1 * torch.randn(tensor.shape, generator=fixed)
            tensor *= 1 + jitter * torch.randn(tensor.shape, generator=varied)
    for module in case.model.modules():
        if name == "resnet50" and isinstance(module, torch.nn.BatchNorm2d):
            module.bias.data += 1 if bf16 else 2  # Fewer ReLUs sit at their kink.
        if bf16 and hasattr(module, "top_k"):  # Routing scores tie in bf16, so use every expert.
            module.top_k = case.model.config.num_local_experts
    return case


def move(case: zoo.Case, device: str) -> zoo.Case:
    before = set(dict(case.model.named_parameters()))  # A tied weight is named once.
    after = dict(case.to(device).model.named_parameters())
    if untied := set(after) - before:
        raise Wrong(f"{min(untied)} is no longer tied after .to({device!r})")
    return case


def inference(case: zoo.Case) -> Values:
    """Text is steered along fixed tokens, so no near-tie forks it; all its scores are compared."""
    if case.predict is not zoo.generate:
        return {"inference": host(case.infer())}
    seen: Values = {}

    def steer(tokens: Tensor, scores: Tensor) -> Tensor:
        seen[f"scores of token {len(seen)}"] = host(scores).nan_to_num(torch.nan, torch.inf, 0)
        bonus = torch.zeros(scores.shape)
        for row in range(len(bonus)):
            bonus[row, 3 + 37 * len(seen) + 11 * row] = 100
        return scores + bonus.to(scores.device)

    steering = transformers.LogitsProcessorList([steer])
    tokens = zoo.generate(case.model.eval(), case.inputs, logits_processor=steering)
    return {**seen, "tokens": tokens.cpu()}


def results(case: zoo.Case, bf16: bool) -> Values:
    model = case.without_dropout().model
    with case.autocast(bf16):
        values = inference(case)
    model.train()
    with case.autocast(bf16):
        loss = case.loss(model, case.inputs)
    loss.backward()
    values["loss"] = host(loss)
    trained = {name: p for name, p in model.named_parameters() if p.grad is not None}
    values |= {f"gradient of {name}": host(p.grad) for name, p in trained.items()}

    weights = list(trained.values())
    plain, fused = weights[0::2], weights[1::2]
    plain_start, fused_start = flat(plain), flat(fused)
    groups = [{"params": plain}, {"params": fused, "fused": True}]
    # With the default eps, Adam turns the rounding in a gradient near zero into a full step.
    optimizer = torch.optim.AdamW(groups, lr=1e-3, eps=1e-3, weight_decay=0.1)
    for step in range(STEPS):
        values[f"loss at step {step}"] = host(case.train_step(optimizer, bf16))
    values["update by AdamW"] = flat(plain) - plain_start
    values["update by fused AdamW"] = flat(fused) - fused_start
    return values | {f"buffer {name}": host(b) for name, b in model.named_buffers()}


def allowances(name: str, expected: Values, bf16: bool) -> dict[str, float]:
    """How far, by norm, each tensor may be from the expected one."""
    # With both signs of a jitter, whatever is about to tip over does so in one of the runs.
    jitters = [(sign * JITTER[bf16], seed) for seed in (1, 2) for sign in (1, -1)]
    runs = [results(build(name, bf16, *jitter), bf16) for jitter in jitters]
    sizes = {key: float(v.norm()) for key, v in expected.items() if v.is_floating_point()}
    spreads = {key: max(float((run[key] - expected[key]).norm()) for run in runs) for key in sizes}
    gradients = [key for key in sizes if key.startswith("gradient")]
    floor = FLOOR[bf16] * max(sizes[key] for key in gradients)
    usual = statistics.median(spreads[key] / sizes[key] for key in gradients if sizes[key])
    for key in gradients:  # Four runs say little about a tensor of a few elements.
        spreads[key] = max(spreads[key], usual * sizes[key], floor)
    return {key: SPREADS * spreads[key] + TOLERANCE[bf16] * sizes[key] for key in sizes}


def compare(actual: Values, expected: Values, allowed: dict[str, float]) -> float:
    """Returns the largest share of its allowance that any tensor used."""
    if odd := actual.keys() ^ expected.keys():
        raise Wrong(f"{min(odd)} exists on one side only")
    worst = 0.0
    for key, value in expected.items():
        if actual[key].shape != value.shape:
            raise Wrong(f"{key} has shape {list(actual[key].shape)}, not {list(value.shape)}")
        error, limit = float((actual[key] - value).double().norm()), allowed.get(key, 0.0)
        if not error <= limit:
            size = value.double().norm()
            raise Wrong(f"{key} is off by {error:.2g} in {size:.2g}, where {limit:.2g} is allowed")
        worst = max(worst, error / limit if limit else 0.0)
    return worst


def check(name: str, args: argparse.Namespace) -> float:
    expected = results(build(name, args.bf16), bf16=False)
    case = move(build(name, args.bf16), args.device)
    with case.autocast(args.bf16):
        square = torch.ones(2, 2).to(args.device)
        if args.bf16 and (square @ square).dtype != torch.bfloat16:
            raise Wrong("autocast leaves a matmul in float32")
    worst = compare(results(case, args.bf16), expected, allowances(name, expected, args.bf16))

    case = move(build(name, args.bf16), args.device)
    loss = case.train_step(case.optimizer(), args.bf16)
    if not all(host(tensor).isfinite().all() for tensor in (loss, *case.model.parameters())):
        raise Wrong("a step with dropout is not finite")
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(zoo.FAMILIES)}")
    parser.add_argument("--device", required=True, help="cleat, cleat:N, cuda or cpu")
    parser.add_argument("--bf16", action="store_true", help="run under autocast")
    parser.add_argument("--raise", action="store_true", dest="stop", help="show the traceback")
    args = parser.parse_intermixed_args()
    if unknown := set(args.names) - set(zoo.FAMILIES):
        parser.error(f"no such family: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    torch.backends.cudnn.allow_tf32 = False

    names, right = args.names or list(zoo.FAMILIES), 0
    for name in names:
        before = fallbacks(args.device)
        try:
            good, verdict = True, f"right, within {check(name, args):.0%} of the tolerance"
        except Exception as error:
            if args.stop:
                raise
            good, verdict = False, f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        if fell := fallbacks(args.device) - before:
            good, verdict = False, f"{verdict}; fell back: {', '.join(sorted(fell))}"
        right += good
        print(f"{'ok  ' if good else 'FAIL'}  {name:<12}  {verdict}", flush=True)
    print(f"{right} of {len(names)} right with no fallback")
    sys.exit(right < len(names))


if __name__ == "__main__":
    main()
