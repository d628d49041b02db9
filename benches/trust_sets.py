"""The image sets behind `trust.py`, with their true labels, their twins and their stored features."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from fastplm.config import Config
from fastplm.engine.runtime import infer, start_accelerator
from fastplm.loaders import CenterCrop, build_pack, create_loader
from fastplm.models.building import create_model, describe
from fastplm.models.network import Network
from fastplm.sources import Samples, Splits, read_samples
from fastplm.sources.cifar import read_cifar10
from fastplm.sources.public import read_mnist

BACKBONES = {"DINOv2": ("vit_small_patch14_dinov2.lvd142m", 126), "ResNet-18": ("resnet18.tv_in1k", 64)}
MAX_IMAGES = 10_000
MAX_TEST_IMAGES = 2_000
MAX_TWINS = 3_000
MAX_TURN = 15  # degrees
CROP_SHARE = 0.85  # of the side


def as_picture(source: Any) -> Image.Image:
    picture = Image.fromarray(source.squeeze()) if isinstance(source, np.ndarray) else Image.open(source)
    return picture.convert("RGB")


def mirror(picture: Image.Image, _: np.random.Generator) -> Image.Image:
    return ImageOps.mirror(picture)


def turn_and_crop(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    turned = picture.rotate(rng.uniform(-MAX_TURN, MAX_TURN), Image.Resampling.BICUBIC)
    left, top = rng.uniform(0, 1 - CROP_SHARE, 2)
    width, height = picture.size
    box = (left * width, top * height, (left + CROP_SHARE) * width, (top + CROP_SHARE) * height)
    return turned.resize(picture.size, Image.Resampling.BICUBIC, box)


TWINS: dict[str, Callable[[Image.Image, np.random.Generator], Image.Image]] = {
    "mirrored": mirror,
    "turned": turn_and_crop,
}


@dataclass(frozen=True, eq=False)
class ImageSet:
    name: str
    train: Samples
    """With the true labels."""
    test: Samples
    folder: Path
    """Where its features are kept."""
    crowd_labels: dict[str, list[str]]

    def numbered(self, labels: list[str]) -> np.ndarray:
        return np.searchsorted(sorted(set(self.train.labels)), labels)

    @cache  # noqa: B019
    def images(self, view: str) -> Any:
        """`view` is `train`, `test`, or a key of `TWINS` for a changed copy of the first training images."""
        if view not in TWINS:
            return getattr(self, view).images
        rng = np.random.default_rng(0)
        return [np.asarray(TWINS[view](as_picture(source), rng)) for source in self.train.images[:MAX_TWINS]]

    @cache  # noqa: B019
    def features(self, view: str, backbone: str) -> np.ndarray:
        path = self.folder / f"{self.name}-{view}-{backbone}.npy"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            np.save(path, embed(self.images(view), *BACKBONES[backbone]))
        return np.load(path)


def embed(images: Any, model: str, size: int) -> np.ndarray:
    """The features that a frozen run computes."""
    card = describe(model)
    accelerator = start_accelerator()
    network = Network(create_model(model, 2, size, pretrained=True), frozen=True).to(accelerator.device).eval()
    with tempfile.TemporaryDirectory() as scratch:
        pack = build_pack(images, size, interpolation=card.interpolation, cache_dir=scratch)
        loader = create_loader(pack, np.zeros(len(pack)), mean=card.mean, std=card.std, device=accelerator.device)
        batches = loader.batches(pack.usable, CenterCrop(size), 32)
        features = [infer(accelerator, network.features, batch.images).cpu().clone() for batch in batches]
    return torch.cat(features).numpy()


def read_photos(folder: Path) -> Splits:
    """Shuffled, because the tables may be sorted by class."""
    train = read_samples(folder / "train_truth.csv", Config())
    order = np.random.default_rng(0).permutation(len(train))
    return Splits(train.take(order.tolist()), test=read_samples(folder / "test.csv", Config()))


def small_classes(sets: list[Splits], seed: int) -> Splits:
    """From each class of these sets, 20 to 60 training images and 60 test images."""
    rng = np.random.default_rng(seed)

    def draw(split: str, low: int, high: int) -> Samples:
        images = []
        labels = []
        for samples in (getattr(splits, split) for splits in sets):
            for name in sorted(set(samples.labels)):
                members = rng.permutation(np.flatnonzero(np.array(samples.labels) == name))
                for row in members[: rng.integers(low, high + 1)]:
                    images.append(samples.images[row])
                    labels.append(name)
        return Samples(list(map(str, range(len(images)))), labels, images)

    train = draw("train", 20, 60)
    return Splits(train, test=draw("test", 60, 60))


def read_sets(photos: Path, cifar10: Path, fashion: Path, mnist: Path, folder: Path) -> dict[str, ImageSet]:
    splits = {"photos": read_photos(photos), "CIFAR-10": read_cifar10(cifar10), "Fashion": read_mnist(fashion)}
    splits["small"] = small_classes([splits["photos"], splits["CIFAR-10"], read_mnist(mnist)], seed=2)
    digits = read_mnist(mnist)
    splits["MNIST"] = Splits(digits.train.take(range(MAX_TWINS)), test=digits.test)
    sets = {}
    for name, whole in splits.items():
        assert whole.test
        train = whole.train.take(range(len(whole.train))[:MAX_IMAGES])
        test = whole.test.take(range(len(whole.test))[:MAX_TEST_IMAGES])
        crowds = ("aggre", "worst") if name == "CIFAR-10" else ()
        crowd_labels = {crowd: read_cifar10(cifar10, crowd).train.labels[:MAX_IMAGES] for crowd in crowds}
        sets[name] = ImageSet(name, train, test, folder, crowd_labels)
    return sets
