"""Fine-tunes a new head for timm's ResNet-18 on a folder of images.

    pip install huggingface_hub pillow
    python finetune_resnet.py FOLDER [--device SPEC] [--output FILE]

FOLDER has a folder of images for each class. PyTorch loads the result:

    model = timm.create_model("resnet18", num_classes=...)
    model.load_state_dict(safetensors.torch.load_file(FILE))

The first weights are timm/resnet18.a1_in1k (Wightman et al., Apache 2.0), from Hugging Face.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

import cleat
from cleat import nn, optim
from cleat.nn import functional as F
from cleat.utils.data import DataLoader

# ImageNet's, which the weights expect.
MEAN = 0.485, 0.456, 0.406
DEVIATION = 0.229, 0.224, 0.225


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: cleat.Tensor) -> cleat.Tensor:
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet18(nn.Module):
    def __init__(self) -> None:
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64, 1), Block(64, 64, 1))
        self.layer2 = nn.Sequential(Block(64, 128, 2), Block(128, 128, 1))
        self.layer3 = nn.Sequential(Block(128, 256, 2), Block(256, 256, 1))
        self.layer4 = nn.Sequential(Block(256, 512, 2), Block(512, 512, 1))
        self.fc = nn.Linear(512, 1000)

    def features(self, x: cleat.Tensor) -> cleat.Tensor:
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return F.adaptive_avg_pool2d(x, 1).flatten(1)

    def forward(self, x: cleat.Tensor) -> cleat.Tensor:
        return F.linear(self.features(x), self.fc.weight, self.fc.bias)


def download() -> str:
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


class ImageFolder:
    """Squares from the middle of each image, as bytes [height, width, 3], with their classes."""

    def __init__(self, folder: Path, side: int) -> None:
        known = Image.registered_extensions()
        # Hidden files are what file managers leave, such as "._cat.jpg".
        self.files = sorted(
            path
            for path in folder.glob("*/**/*")
            if path.suffix.lower() in known
            and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        )
        self.names = [path.relative_to(folder).parts[0] for path in self.files]
        self.classes = sorted(set(self.names))
        self.side = side
        if len(self.classes) < 2:
            sys.exit(f"{folder} needs a folder of images for each of at least two classes")

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[NDArray[np.uint8], int]:
        try:
            with Image.open(self.files[index]) as stored:
                image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I;16"):
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            square = ImageOps.fit(image.convert("RGB"), (self.side, self.side))
        except OSError as error:
            sys.exit(f"{self.files[index]}: cannot read the image: {error}")
        return np.asarray(square), self.classes.index(self.names[index])


def normalised(images: cleat.Tensor) -> cleat.Tensor:
    return ((images / 255 - cleat.asarray(MEAN)) / cleat.asarray(DEVIATION)).permute(0, 3, 1, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", help="a spec; by default, a GPU if there is one")
    parser.add_argument("--weights", help="a safetensors file, in place of the download")
    parser.add_argument("--output", default="finetuned.safetensors")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--side", type=int, default=224, help="of the images, in pixels")
    options = parser.parse_args()
    images = ImageFolder(options.folder, options.side)

    cleat.set_default_device(cleat.Device(options.device))
    cleat.manual_seed(0)
    model = ResNet18()
    model.load_state_dict(cleat.load_safetensors(options.weights or download()))
    model.eval().requires_grad_(False)
    model.fc = nn.Linear(512, len(images.classes))

    # The body is frozen, so each image goes through it once.
    loader = DataLoader(images, 32, shuffle=True, prefetch=True)
    batches = [(model.features(normalised(x)), y) for x, y in loader]
    optimizer = optim.AdamW(model.fc.parameters(), lr=1e-2)
    for _ in range(options.epochs):
        for features, labels in batches:
            optimizer.zero_grad()
            F.cross_entropy(model.fc(features), labels).backward()
            optimizer.step()

    right = sum(int((model.fc(x).argmax(1) == y).sum()) for x, y in batches)
    print(f"{right} of the {len(images)} training images are classed right")
    notes = {"format": "pt", "classes": json.dumps(images.classes)}
    cleat.save_safetensors(options.output, model.state_dict(), notes)
    print(f"Saved {options.output}, with the classes {', '.join(images.classes)}")


if __name__ == "__main__":
    main()
