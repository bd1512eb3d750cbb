"""The model of `cleat bench llama` and `decode` in PyTorch."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

KEY_HEADS_SHARE = 4  # So many heads have the same keys.


class Sizes(NamedTuple):
    layers: int
    width: int
    head: int
    inner: int


class Span(NamedTuple):
    """The tokens of one call, in each of `batch` sequences."""

    batch: int
    first: int  # The earlier ones are in a cache. With any, `length` must be 1.
    length: int


def small_sizes(on_gpu: bool) -> Sizes:
    return Sizes(12 if on_gpu else 2, 1024, 64, 2816)


def decoding_sizes(on_gpu: bool) -> Sizes:
    return Sizes(16, 2048, 128, 8192) if on_gpu else small_sizes(on_gpu)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return x * cos.to(x.dtype) + torch.cat([-high, low], -1) * sin.to(x.dtype)


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, sizes: Sizes, span: Span) -> None:
        super().__init__()
        self.head, self.first = sizes.head, span.first
        width, key_width = sizes.width, sizes.width // KEY_HEADS_SHARE
        self.attention_norm, self.dense_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.query, self.key, self.value, self.out, self.gate, self.up = (
            nn.Linear(width, outputs, bias=False)
            for outputs in (width, key_width, key_width, width, sizes.inner, sizes.inner)
        )
        self.down = nn.Linear(sizes.inner, width, bias=False)
        cached = span.batch, key_width // sizes.head, span.first + 1, sizes.head
        for name in ("keys", "values") if span.first else ():
            self.register_buffer(name, torch.randn(cached))

    def attend(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        q, k, v = (
            part(x).unflatten(2, (-1, self.head)).transpose(1, 2)
            for part in (self.query, self.key, self.value)
        )
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        if self.first:
            self.keys[:, :, self.first :], self.values[:, :, self.first :] = k, v
            k, v = self.keys, self.values
        y = F.scaled_dot_product_attention(q, k, v, is_causal=not self.first, enable_gqa=True)
        return self.out(y.transpose(1, 2).flatten(2))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        x = x + self.attend(self.attention_norm(x), cos, sin)
        normed = self.dense_norm(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):  # type: ignore[misc]
    WORDS = 32000

    def __init__(self, sizes: Sizes, span: Span) -> None:
        super().__init__()
        self.words = nn.Embedding(self.WORDS, sizes.width)
        nn.init.normal_(self.words.weight, std=0.02)
        self.blocks = nn.ModuleList(Block(sizes, span) for _ in range(sizes.layers))
        self.norm = nn.RMSNorm(sizes.width, 1e-5)
        self.logits = nn.Linear(sizes.width, self.WORDS, bias=False)
        rates = torch.exp(torch.arange(sizes.head // 2) * (-2 * math.log(1e4) / sizes.head))
        angles = torch.outer(span.first + torch.arange(span.length), rates).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.words(tokens)
        for block in self.blocks:
            x = block(x, self.cos, self.sin)
        return self.logits(self.norm(x)).flatten(0, 1)
