"""The training workloads of `cleat bench` in PyTorch: each a model, a batch and its labels."""

import itertools
from collections.abc import Callable

import torch
from llama import Llama, Span, small_sizes
from torch import nn

Workload = tuple[nn.Module, torch.Tensor, torch.Tensor]


def classifier(layers: list[nn.Module], widths: list[int], *batch: int) -> Workload:
    """The layers, and then linear ones with ReLUs between them."""
    model = nn.Sequential(*layers)
    for i, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        if i > 0:
            model.append(nn.ReLU())
        model.append(nn.Linear(inputs, outputs))
    return model, torch.randn(batch), torch.randint(widths[-1], batch[:1])


def cnn(on_gpu: bool) -> Workload:
    layers: list[nn.Module] = []
    for inputs, outputs in (1, 32), (32, 64):
        layers += nn.Conv2d(inputs, outputs, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)
    return classifier([*layers, nn.Flatten()], [3136, 1024, 10], 128, 1, 28, 28)


def normalised(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


class Added(nn.Module):  # type: ignore[misc]
    """The sum of two branches."""

    def __init__(self, main: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.main, self.shortcut = nn.Sequential(*main), nn.Sequential(*shortcut)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.add(self.main(x), self.shortcut(x))


def on_images(layers: list[nn.Module], channels: int, on_gpu: bool) -> Workload:
    layers = [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return classifier(layers, [channels, 1000], 64 if on_gpu else 8, 3, 224, 224)


def resnet18(on_gpu: bool) -> Workload:
    layers = [*normalised(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for inputs, outputs in itertools.pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]):
        stride = outputs // inputs
        main = [
            *normalised(inputs, outputs, 3, stride),
            nn.ReLU(),
            *normalised(outputs, outputs, 3),
        ]
        layers += Added(main, normalised(inputs, outputs, 1, 2) if stride > 1 else []), nn.ReLU()
    return on_images(layers, 512, on_gpu)


def resnet50(on_gpu: bool) -> Workload:
    layers = [*normalised(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for width in [64] * 3 + [128] * 4 + [256] * 6 + [512] * 3:
        stride = 2 if inputs == 2 * width else 1
        main = [*normalised(inputs, width, 1), nn.ReLU()]
        main += *normalised(width, width, 3, stride), nn.ReLU(), *normalised(width, 4 * width, 1)
        shortcut = normalised(inputs, 4 * width, 1, stride) if inputs != 4 * width else []
        layers += Added(main, shortcut), nn.ReLU()
        inputs = 4 * width
    return on_images(layers, inputs, on_gpu)


def mobilenet(on_gpu: bool) -> Workload:
    layers = [*normalised(3, 32, 3, 2), nn.ReLU()]
    for inputs, outputs in itertools.pairwise([32, 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024]):
        stride = 2 if outputs > max(inputs, 64) else 1
        layers += *normalised(inputs, inputs, 3, stride, groups=inputs), nn.ReLU()
        layers += *normalised(inputs, outputs, 1), nn.ReLU()
    return on_images(layers, 1024, on_gpu)


class SelfAttention(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.into, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.into(x).view(*x.shape[:2], 3, self.heads, -1).transpose(1, 3).unbind(2)
        heads = nn.functional.scaled_dot_product_attention(*parts, is_causal=self.causal)
        return self.out(heads.transpose(1, 2).reshape(x.shape))


def blocks(width: int, causal: bool, approximation: str) -> list[nn.Module]:
    """Twelve blocks of a transformer, and a last norm."""
    layers: list[nn.Module] = []
    for _ in range(12):
        dense = nn.Linear(width, 4 * width), nn.GELU(approximation), nn.Linear(4 * width, width)
        layers.append(Added([nn.LayerNorm(width), SelfAttention(width, 12, causal)], []))
        layers.append(Added([nn.LayerNorm(width), *dense], []))
    return [*layers, nn.LayerNorm(width)]


class Gpt2(nn.Sequential):  # type: ignore[misc]
    def __init__(self, words: int, width: int = 768) -> None:
        super().__init__(*blocks(width, causal=True, approximation="tanh"))
        self.words = nn.Parameter(0.02 * torch.randn(words, width))
        self.places = nn.Parameter(0.02 * torch.randn(1024, width))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = nn.functional.embedding(tokens, self.words) + self.places[: tokens.shape[1]]
        return super().forward(x).flatten(0, 1) @ self.words.T


def gpt2(on_gpu: bool) -> Workload:
    words = 50304
    tokens = torch.randint(words, (8, 1024) if on_gpu else (1, 256))
    return Gpt2(words), tokens, torch.randint_like(tokens, words).flatten()


class VitFeatures(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.first = nn.Parameter(torch.zeros(1, 1, width))
        self.places = nn.Parameter(0.02 * torch.randn(197, width))
        self.blocks = nn.Sequential(*blocks(width, causal=False, approximation="none"))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        tokens = self.patches(images).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.first.expand(len(images), -1, -1), tokens], 1)
        return self.blocks(tokens + self.places)[:, 0]


def vit(on_gpu: bool) -> Workload:
    return classifier([VitFeatures(768)], [768, 1000], 64 if on_gpu else 2, 3, 224, 224)


def llama(on_gpu: bool) -> Workload:
    span = Span(4, 0, 2048) if on_gpu else Span(1, 0, 256)
    tokens = torch.randint(Llama.WORDS, (span.batch, span.length))
    labels = torch.randint_like(tokens, Llama.WORDS).flatten()
    return Llama(small_sizes(on_gpu), span), tokens, labels


NETWORKS: dict[str, Callable[[bool], Workload]] = {
    "mlp": lambda on_gpu: classifier([], [784, 512, 256, 10], 128, 784),
    "cnn": cnn,
    "wide": lambda on_gpu: classifier([], [4096] * 4 + [1024], 4096 if on_gpu else 256, 4096),
    "resnet18": resnet18,
    "resnet50": resnet50,
    "mobilenet": mobilenet,
    "gpt2": gpt2,
    "llama": llama,
    "vit": vit,
}
