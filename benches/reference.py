"""The yardstick: PLM as research code has it. It imports nothing from fastplm.

Float32, Pillow transforms per image, a DataLoader, the published epochs, and a frozen U network that
is still back-propagated through, as in the authors' release. The last line printed is JSON.

    python benches/reference.py mnist DIR --noise pair:0.45
    python benches/reference.py clothing1m DIR --model resnet18.tv_in1k --image-size 64
"""

import argparse
import copy
import gzip
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
BATCH = 128
Split = tuple[Any, np.ndarray]


class Images(Dataset):
    def __init__(self, items: Any, transform: Callable) -> None:
        self.items = items
        self.transform = transform

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        item = self.items[index]
        image = Image.open(item).convert("RGB") if isinstance(item, Path) else Image.fromarray(item)
        return self.transform(image), index


def lenet(outputs: int) -> nn.Module:
    layers = nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()),
    )
    layers.add_module("fc", nn.Linear(84, outputs))
    return layers


def read_mnist(root: Path, prefix: str) -> Split:
    images = gzip.decompress((root / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((root / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)
    return pixels, np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)


def read_clothing(root: Path, kind: str, split: str) -> Split:
    label_of = dict(line.split() for line in (root / f"{kind}_label_kv.txt").read_text().splitlines())
    keys = (root / f"{kind}_{split}_key_list.txt").read_text().split()
    return [root / key for key in keys], np.array([int(label_of[key]) for key in keys])


def add_noise(labels: np.ndarray, noise: str, classes: int, rng: np.random.Generator) -> np.ndarray:
    kind, rate = noise.split(":")
    shift = 1 if kind == "pair" else rng.integers(1, classes, len(labels))
    return np.where(rng.random(len(labels)) < float(rate), (labels + shift) % classes, labels)


class Experiment:
    def __init__(self, args: argparse.Namespace) -> None:
        self.mnist = args.dataset == "mnist"
        self.model = args.model
        self.workers = 0
        self.rng = np.random.default_rng(args.seed)
        torch.manual_seed(args.seed)
        if self.mnist:
            (items, labels) = read_mnist(args.data, "train")
            test = read_mnist(args.data, "t10k")
            self.size = 28
            self.epochs = args.epochs or 50
            self.lr = 0.05
            self.decay = 1e-4
            finish = [transforms.ToTensor(), transforms.Normalize((0.1307,), (0.3081,))]
            augment = [transforms.RandomCrop(28, padding=4)]
            plain = []
        else:
            items, labels = read_clothing(args.data, "noisy", "train")
            test = read_clothing(args.data, "clean", "test")
            self.size = args.image_size
            self.epochs = args.epochs or 30
            self.lr = 0.01
            self.decay = 1e-3
            resize = transforms.Resize((round(self.size * 256 / 224),) * 2)
            finish = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
            augment = [resize, transforms.RandomCrop(self.size), transforms.RandomHorizontalFlip()]
            plain = [resize, transforms.CenterCrop(self.size)]
        self.classes = int(labels.max()) + 1
        if args.noise:
            labels = add_noise(labels, args.noise, self.classes, self.rng)
        self.labels = torch.from_numpy(labels)
        self.test_labels = torch.from_numpy(test[1])
        self.held_out, self.train = np.split(self.rng.permutation(len(labels)), [len(labels) // 10])
        self.augmented = Images(items, transforms.Compose(augment + finish))
        self.plain = Images(items, transforms.Compose(plain + finish))
        self.test = Images(test[0], transforms.Compose(plain + finish))

    def network(self, outputs: int) -> Any:
        network = lenet(outputs) if self.mnist else timm.create_model(self.model, pretrained=True, num_classes=outputs)
        return network.to(DEVICE)

    def loader(self, images: Images, order: Any, drop_last: bool = False) -> DataLoader:
        return DataLoader(
            images,
            BATCH,
            sampler=order,
            drop_last=drop_last,
            num_workers=self.workers,
            persistent_workers=self.workers > 0,
            pin_memory=DEVICE.type == "cuda",
        )

    def epoch_order(self) -> list[int]:
        chosen = self.train
        if not self.mnist:
            groups = [chosen[self.labels.numpy()[chosen] == label] for label in range(self.classes)]
            chosen = np.concatenate([self.rng.permutation(group)[: min(map(len, groups))] for group in groups])
        return self.rng.permutation(chosen).tolist()

    def fit(self, module: nn.Module, loss: Callable, score: Callable, thaw: int = 0) -> None:
        """Train, then restore the epoch from `thaw` on with the best held-out score."""
        optimizer = torch.optim.SGD(module.parameters(), self.lr, momentum=0.9, weight_decay=self.decay)
        schedule: torch.optim.lr_scheduler.LRScheduler
        if self.mnist:
            schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.epochs)
        else:
            schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [self.epochs // 3, 2 * self.epochs // 3])
        order: list[int] = []
        train = self.loader(self.augmented, order, True)
        held_out = self.loader(self.plain, self.held_out)
        best = -np.inf
        kept = module.state_dict()
        for epoch in range(self.epochs):
            if epoch == thaw:
                module.requires_grad_(True)
            order[:] = self.epoch_order()
            module.train()
            for images, indices in train:
                optimizer.zero_grad()
                loss(images.to(DEVICE, non_blocking=True), indices).backward()
                optimizer.step()
            schedule.step()
            module.eval()
            with torch.no_grad():
                total = sum(float(score(images.to(DEVICE), indices)) * len(indices) for images, indices in held_out)
            if epoch >= thaw and total >= best:
                best = total
                kept = copy.deepcopy(module.state_dict())
        module.load_state_dict(kept)

    @torch.no_grad()
    def apply(self, function: Callable, images: Images) -> Tensor:
        return torch.cat([function(batch.to(DEVICE)).cpu() for batch, _ in self.loader(images, None)])

    def pick_workers(self) -> None:
        """Keep the worker count that trains fastest in a short trial."""
        network = self.network(self.classes)
        seconds = {}
        cores = os.cpu_count() or 1
        for self.workers in sorted({0, 1, max(cores // 2, 1), cores}):
            for step, (images, _) in enumerate(self.loader(self.augmented, self.epoch_order())):
                if step == 1:
                    start = time.perf_counter()
                network(images.to(DEVICE)).sum().backward()
                if step == (200 if self.mnist else 8):
                    break
            seconds[self.workers] = time.perf_counter() - start
        self.workers = min(seconds, key=lambda count: seconds[count])

    def run(self) -> dict[str, Any]:
        c = self.classes
        marks = [time.perf_counter()]

        def given(indices: Tensor) -> Tensor:
            return self.labels[indices].to(DEVICE)

        def accuracy(scores: Tensor, indices: Tensor) -> Tensor:
            return (scores.argmax(1) == given(indices)).float().mean()

        labeler = self.network(c)
        self.fit(labeler, lambda x, i: F.cross_entropy(labeler(x), given(i)), lambda x, i: accuracy(labeler(x), i))
        marks.append(time.perf_counter())

        def label_parts(images: Tensor) -> Tensor:
            crops = transforms.functional.five_crop(images, [int(0.8 * self.size)] * 2)
            votes = [labeler(F.interpolate(crop, self.size, mode="bilinear")).argmax(1) for crop in crops]
            return F.one_hot(torch.stack(votes), c).amax(0).float()

        parts = self.apply(label_parts, self.plain)
        marks.append(time.perf_counter())

        noisy = copy.deepcopy(labeler)
        u_network = copy.deepcopy(labeler)
        both = nn.ModuleList([noisy, u_network]).requires_grad_(False)
        u_network.fc = nn.Linear(u_network.fc.in_features, c * c).to(DEVICE)

        def joint(q: Tensor, images: Tensor, indices: Tensor) -> Tensor:
            part_probs = (q[:, None] @ u_network(images).view(-1, c, c).sigmoid())[:, 0].clamp(0, 1)
            explained = F.binary_cross_entropy(part_probs, parts[indices].to(DEVICE))
            return (F.nll_loss(q.clamp(min=1e-30).log(), given(indices)) + explained) / 2

        def u_loss(images: Tensor, indices: Tensor) -> Tensor:
            return joint(noisy(images).softmax(1), images, indices)

        self.fit(both, u_loss, lambda x, i: -u_loss(x, i), thaw=self.epochs // 5)
        marks.append(time.perf_counter())

        probs = self.apply(lambda x: labeler(x).softmax(1), self.plain)[self.train]
        rows = []
        for column in probs.T:
            eligible = column < column.quantile(0.97, interpolation="higher")
            rows.append(probs[(column * eligible).topk(10).indices].mean(0))
        transition = torch.stack(rows).to(DEVICE)
        marks.append(time.perf_counter())

        classifier = self.network(c)
        self.fit(
            classifier,
            lambda x, i: joint(classifier(x).softmax(1) @ transition, x, i),
            lambda x, i: accuracy(classifier(x).softmax(1) @ transition, i),
        )
        marks.append(time.perf_counter())
        right = self.apply(classifier, self.test).argmax(1) == self.test_labels
        stages = ("labeler", "part_labels", "u_network", "transition", "classifier")
        return {
            "test_accuracy": right.float().mean().item(),
            "seconds": dict(zip(stages, np.diff(marks), strict=True)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", choices=["mnist", "clothing1m"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--noise", help="sym:RATE or pair:RATE")
    parser.add_argument("--model", default="resnet50.tv_in1k")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, help="without it, print the best count and stop")
    args = parser.parse_args()
    experiment = Experiment(args)
    if args.workers is None:
        experiment.pick_workers()
        print(json.dumps({"workers": experiment.workers}))
    else:
        experiment.workers = args.workers
        print(json.dumps(experiment.run()))


if __name__ == "__main__":
    main()
