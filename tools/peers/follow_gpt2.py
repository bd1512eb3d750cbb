#!/usr/bin/env python3
"""Checks that GPT-2 trains in cleat as it does in PyTorch, on a CUDA GPU that both can use.

From the same seeded weights and batches, it compares the logits in f32, and the losses of a run in
bf16. It needs the cleat package, transformers and tokenizers, and downloads nothing.
"""

import argparse
import runpy
import sys
from pathlib import Path

import torch
import transformers

import cleat

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/python/finetune_gpt2.py"


def batches(steps: int, words: int) -> torch.Tensor:
    """Walks on which each of 200 words has four that may follow it: something to learn."""
    followers, names = torch.randint(200, (200, 4)), torch.randperm(words)
    walk = [torch.randint(200, (steps, 4))]
    while len(walk) <= 512:
        walk.append(followers[walk[-1], torch.randint(4, (steps, 4))])
    return names[torch.stack(walk, -1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps
    transformers.logging.set_verbosity_error()
    example = runpy.run_path(str(EXAMPLE))
    torch.manual_seed(0)
    config = transformers.GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    with torch.device("cuda"):
        theirs = transformers.GPT2LMHeadModel(config)
    cleat.set_default_device("gpu")
    ours = example["Gpt2"](config.to_dict())
    state = {name: cleat.asarray(x.cpu()) for name, x in theirs.transformer.state_dict().items()}
    ours.load_state_dict(example["turned"](state))
    tokens = batches(steps, config.vocab_size)

    with torch.no_grad(), cleat.no_grad():
        expected = theirs(tokens[0].cuda()).logits.cpu().numpy()
        error = abs(ours(cleat.asarray(tokens[0])).numpy() - expected).max() / abs(expected).max()
    print(f"f32 logits differ by {error:.1e} of their scale")

    own_adam = cleat.optim.AdamW(ours.parameters(), 1e-4)
    their_adam = torch.optim.AdamW(theirs.parameters(), 1e-4, fused=True)
    for step, batch in enumerate(tokens, 1):
        with cleat.autocast(), torch.autocast("cuda", torch.bfloat16):
            own_loss = ours.loss(cleat.asarray(batch))
            their_loss = theirs(batch.cuda(), labels=batch.cuda()).loss
        for optimizer, loss in (own_adam, own_loss), (their_adam, their_loss):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        gap = abs(own_loss.item() / their_loss.item() - 1)
        if step in (1, steps) or step % 50 == 0:
            print(f"step {step}: cleat {own_loss.item():.4f}, PyTorch {their_loss.item():.4f}")
    print(f"the last bf16 losses differ by {gap:.3%}")
    sys.exit(0 if error <= 1e-4 and gap <= 0.01 else "They differ too much.")


if __name__ == "__main__":
    main()
