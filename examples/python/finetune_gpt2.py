"""Fine-tunes GPT-2 on a text file, and samples from it.

    pip install huggingface_hub tokenizers
    python finetune_gpt2.py TEXT [--device SPEC] [--bf16] [--steps N] [--prompt WORDS]

transformers loads the result:

    model = transformers.AutoModelForCausalLM.from_pretrained("finetuned-gpt2")

The first weights are openai-community/gpt2 (OpenAI, modified MIT licence), from Hugging Face.
"""

import argparse
import codecs
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import cleat
from cleat import Tensor, nn, optim
from cleat.nn import functional as F

FILES = "config.json", "tokenizer.json", "model.safetensors"
# A prompt goes through in pieces of this many tokens, so that any length runs the same kernels.
PIECE = 32


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.heads = heads
        self.c_attn = nn.Linear(width, 3 * width)
        self.c_proj = nn.Linear(width, width)

    def forward(self, x: Tensor, cache: Tensor | None, start: int) -> Tensor:
        batch, length, _ = x.shape
        qkv = self.c_attn(x).reshape(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        if cache is not None:
            cache[..., start : start + length, :] = qkv[1:]
        k, v = qkv[1:] if cache is None else cache[..., : start + length, :]
        y = F.scaled_dot_product_attention(qkv[0], k, v, is_causal=True, first_position=start)
        return F.linear(y.transpose(1, 2).flatten(2), self.c_proj.weight, self.c_proj.bias)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, epsilon: float) -> None:
        self.ln_1 = nn.LayerNorm(width, epsilon)
        self.attn = Attention(width, heads)
        self.ln_2 = nn.LayerNorm(width, epsilon)
        self.mlp = nn.Sequential(
            {
                "c_fc": nn.Linear(width, 4 * width),
                "gelu": nn.GELU("tanh"),
                "c_proj": nn.Linear(4 * width, width),
            }
        )

    def forward(self, x: Tensor, cache: Tensor | None, start: int) -> Tensor:
        x = x + self.attn(self.ln_1(x), cache, start)
        return cleat.add(x, self.mlp(self.ln_2(x)))


class Gpt2(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        width, epsilon = config["n_embd"], config["layer_norm_epsilon"]
        self.heads: int = config["n_head"]
        self.wte = nn.Embedding(config["vocab_size"], width)
        self.wpe = nn.Embedding(config["n_positions"], width)
        self.h = nn.ModuleList(Block(width, self.heads, epsilon) for _ in range(config["n_layer"]))
        self.ln_f = nn.LayerNorm(width, epsilon)

    def features(self, tokens: Tensor, cache: Tensor | None = None, start: int = 0) -> Tensor:
        x: Tensor = self.wte(tokens) + self.wpe.weight[start : start + tokens.shape[1]]
        for i, block in enumerate(self.h):
            x = block(x, None if cache is None else cache[i], start)
        return x

    def logits(self, features: Tensor) -> Tensor:
        return F.linear(self.ln_f(features), self.wte.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.logits(self.features(tokens))

    def loss(self, tokens: Tensor) -> Tensor:
        """Of each token but the first, given those before it."""
        return F.cross_entropy(self(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())


def turned(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """GPT-2's files hold the transposes of its linear layers' weights."""
    return {name: x.T if ".c_" in name and x.ndim == 2 else x for name, x in state.items()}


def download(model: str) -> Path:
    """The folder of a model, which is either that or a name on Hugging Face."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import hf_hub_download

    return [Path(hf_hub_download(model, name)) for name in FILES][0].parent


def load(folder: Path) -> Gpt2:
    model = Gpt2(json.loads((folder / "config.json").read_text()))
    stored = cleat.load_safetensors(folder / "model.safetensors", device="cpu")
    state = turned({name.removeprefix("transformer."): x for name, x in stored.items()})
    model.load_state_dict({name: state[name] for name in model.state_dict()})
    return model


def save(model: Gpt2, first: Path, folder: Path) -> None:
    for name in FILES[:2]:
        (folder / name).write_bytes((first / name).read_bytes())
    cleat.save_safetensors(folder / FILES[2], turned(model.state_dict()), {"format": "pt"})


def sample(model: Gpt2, prompt: list[int], count: int, top: int = 40) -> Iterator[int]:
    """Yields tokens, each drawn from the `top` likeliest. Keys and values are computed once."""
    positions, width = model.wpe.weight.shape
    cache = cleat.zeros((len(model.h), 2, 1, model.heads, positions, width // model.heads))
    generator = np.random.default_rng(0)

    @cleat.no_grad()
    def feed(tokens: list[int], start: int, length: int) -> Tensor:
        # Nothing sees the padding, and later tokens take its place in the cache.
        padded = cleat.asarray([tokens + [0] * (length - len(tokens))])
        return model.logits(model.features(padded, cache, start)[:, len(tokens) - 1])

    for start in range(0, len(prompt), PIECE):
        logits = feed(prompt[start : start + PIECE], start, min(PIECE, positions - start))
    for start in range(len(prompt), min(len(prompt) + count, positions)):
        scores = logits.numpy()[0]
        likeliest = np.argsort(scores)[-top:]
        token = int(likeliest[np.argmax(scores[likeliest] + generator.gumbel(size=top))])
        yield token
        logits = feed([token], start, 1)


def read_text(path: Path) -> str:
    """In the encoding that its byte-order mark declares, or else in UTF-8."""
    encodings = {
        "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
        "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
        "utf-8-sig": (b"",),
    }
    try:
        data = path.read_bytes()
        return path.read_text(next(name for name in encodings if data.startswith(encodings[name])))
    except (OSError, UnicodeError) as error:
        sys.exit(f"{path}: cannot read it as text: {error}")


def train(model: Gpt2, tokens: list[int], options: argparse.Namespace) -> None:
    windows = np.lib.stride_tricks.sliding_window_view(np.array(tokens), options.context + 1)
    generator = np.random.default_rng(0)
    optimizer = optim.AdamW(model.parameters(), lr=options.learning_rate)
    for step in range(1, options.steps + 1):
        batch = cleat.asarray(windows[generator.integers(len(windows), size=options.batch_size)])
        optimizer.zero_grad()
        with cleat.autocast(enabled=options.bf16):
            loss = model.loss(batch)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if step in (1, options.steps) or step % 10 == 0:
            print(f"step {step}: loss {loss.item():.4f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path)
    parser.add_argument("--device", help="a spec; by default, a GPU if there is one")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name, or a folder")
    parser.add_argument("--output", type=Path, default=Path("finetuned-gpt2"), help="a folder")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--context", type=int, default=128, help="tokens in each sample")
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--prompt", default="The")
    parser.add_argument("--length", type=int, default=60, help="tokens to sample")
    options = parser.parse_args()
    text = read_text(options.text)

    cleat.set_default_device(cleat.Device(options.device))
    first = download(options.model)
    tokenizer = Tokenizer.from_file(str(first / "tokenizer.json"))
    tokens, prompt = (tokenizer.encode(each).ids for each in (text, options.prompt))
    model = load(first)
    positions = len(model.wpe.weight)
    if not all(0 < count <= positions for count in (options.context, len(prompt))):
        sys.exit(f"The context and the prompt must each have from 1 to {positions} tokens")
    if len(tokens) <= options.context:
        sys.exit(f"{options.text} has {len(tokens)} tokens; it needs more than --context")
    options.output.mkdir(parents=True, exist_ok=True)

    train(model, tokens, options)
    save(model, first, options.output)
    print(f"Saved {options.output}. A sample:")
    print(tokenizer.decode([*prompt, *sample(model, prompt, options.length)]))


if __name__ == "__main__":
    main()
