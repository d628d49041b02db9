"""The loaders that benches/loaders.py compares. The peers are set up as their own guides have it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

MEAN = np.array([0.485, 0.456, 0.406])
STD = np.array([0.229, 0.224, 0.225])
CORES = joblib.cpu_count()
GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if GPU else "cpu")


@dataclass
class Work:
    kind: str
    size: int
    files: str
    cache: str

    @property
    def side(self) -> int:
        return self.size if self.pad else round(self.size * 256 / 224)

    @property
    def pad(self) -> int:
        return 4 if self.size <= 32 else 0

    @property
    def part(self) -> int:
        return int(0.8 * self.size)

    @property
    def batch(self) -> int:
        return 256 if self.size <= 32 else 64 if self.kind == "train" else 16

    def check(self, images: Tensor) -> None:
        """Every contender must deliver the same thing."""
        shape = (self.batch, *([5] if self.kind == "five-crop" else []), 3, self.size, self.size)
        assert (images.shape, images.dtype, images.device) == (shape, torch.float32, DEVICE), images.shape
        assert -2.2 < images.min() < 0 < images.max() < 2.7

    def wait_for_device(self) -> None:
        if GPU:
            torch.cuda.synchronize()


class Contender:
    kinds: tuple[str, ...] = ("train", "five-crop")

    def __init__(self, work: Work) -> None:
        self.work = work

    def pack(self) -> None:
        """One-off conversion, if the loader has any."""

    def forever(self) -> Iterator[Tensor]:
        raise NotImplementedError


class Torchvision(Contender):
    def geometry(self) -> list[Any]:
        work = self.work
        squeeze = [] if work.pad else [transforms.Resize((work.side, work.side))]
        if work.kind == "train":
            return [*squeeze, transforms.RandomCrop(work.size, work.pad or None), transforms.RandomHorizontalFlip()]
        return [*squeeze, transforms.CenterCrop(work.size), transforms.FiveCrop(work.part)]

    def forever(self) -> Iterator[Tensor]:
        finish: list[Any] = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
        if self.work.kind == "five-crop":
            each = transforms.Compose([transforms.Resize(self.work.size), *finish])
            finish = [lambda crops: torch.stack([each(crop) for crop in crops])]
        images = ImageFolder(self.work.files, transforms.Compose(self.geometry() + finish))
        loader = DataLoader(images, self.work.batch, True, num_workers=CORES, persistent_workers=True, pin_memory=GPU)
        return (batch.to(DEVICE, non_blocking=True) for _ in count() for batch, _ in loader)


class Timm(Torchvision):
    kinds = ("train",)

    def __init__(self, work: Work) -> None:
        super().__init__(work)
        import timm.data

        self.timm = timm.data

    def forever(self) -> Iterator[Tensor]:
        images = self.timm.create_dataset("", self.work.files)
        loader = self.timm.create_loader(
            images, self.work.size, self.work.batch, is_training=True, num_workers=CORES, device=DEVICE, pin_memory=GPU
        )
        # Our geometry in place of timm's heavier default; its uint8 collation and prefetcher stay.
        images.transform = transforms.Compose([*self.geometry(), self.timm.transforms.ToNumpy()])
        return (batch for _ in count() for batch, _ in loader)


class Dali(Contender):
    def __init__(self, work: Work) -> None:
        super().__init__(work)
        import nvidia.dali.plugin.pytorch

        self.dali = nvidia.dali

    def graph(self) -> tuple[Any, Any]:
        fn = self.dali.fn
        work = self.work
        files, labels = fn.readers.file(file_root=work.files, random_shuffle=True, name="reader")
        images = fn.decoders.image(files, device="mixed" if GPU else "cpu")
        if not work.pad:
            images = fn.resize(images, size=[work.side] * 2)
        finish = partial(fn.crop_mirror_normalize, mean=list(MEAN * 255), std=list(STD * 255))
        if work.kind == "five-crop":
            centre = fn.crop(images, crop=[work.size] * 2)
            places = [(0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0), (0.5, 0.5)]
            parts = [fn.crop(centre, crop=[work.part] * 2, crop_pos_y=y, crop_pos_x=x) for y, x in places]
            return fn.stack(*[finish(fn.resize(part, size=[work.size] * 2)) for part in parts]), labels
        if work.pad:
            images = fn.crop(images, crop=[work.size + 2 * work.pad] * 2, out_of_bounds_policy="pad")
        y = fn.random.uniform(range=(0, 1))
        x = fn.random.uniform(range=(0, 1))
        return finish(images, crop=[work.size] * 2, crop_pos_y=y, crop_pos_x=x, mirror=fn.random.coin_flip()), labels

    def forever(self) -> Iterator[Tensor]:
        pipeline = self.dali.Pipeline(self.work.batch, CORES, device_id=0 if GPU else None)
        with pipeline:
            pipeline.set_outputs(*self.graph())
        iterator = self.dali.plugin.pytorch.DALIGenericIterator
        loader = iterator(pipeline, ["images", "labels"], reader_name="reader", auto_reset=True)
        return (batch[0]["images"] for _ in count() for batch in loader)


class Ffcv(Contender):
    kinds = ("train",)  # it has no five-crop

    def __init__(self, work: Work, storage: str) -> None:
        super().__init__(work)
        import ffcv.fields.decoders
        import ffcv.transforms

        self.ffcv = ffcv
        self.storage = storage
        self.beton = f"{work.cache}/data.beton"

    def pack(self) -> None:
        side = self.work.side
        fields = self.ffcv.fields
        images = ImageFolder(self.work.files, lambda image: image.resize((side, side), Image.Resampling.BILINEAR))
        columns = {"image": fields.RGBImageField(self.storage, jpeg_quality=90), "label": fields.IntField()}
        self.ffcv.DatasetWriter(self.beton, columns, num_workers=CORES).from_indexed_dataset(images)

    def forever(self) -> Iterator[Tensor]:
        work = self.work
        decoders = self.ffcv.fields.decoders
        steps = self.ffcv.transforms
        if work.pad:
            crop = [decoders.SimpleRGBImageDecoder(), steps.RandomTranslate(work.pad)]
        else:
            area = (work.size / work.side) ** 2
            crop = [decoders.RandomResizedCropRGBImageDecoder((work.size,) * 2, scale=(area, area), ratio=(1, 1))]
        normalise = steps.NormalizeImage(MEAN * 255, STD * 255, np.float32)
        finish = [normalise, steps.ToTensor(), steps.ToTorchImage()]
        if GPU:  # NormalizeImage would need cupy there; FFCV's CIFAR example does this instead
            finish = [steps.ToTensor(), steps.ToDevice(DEVICE), steps.ToTorchImage(), steps.Convert(torch.float32)]
            finish.append(transforms.Normalize(MEAN * 255, STD * 255))
        pipelines = {"image": [*crop, steps.RandomHorizontalFlip(), *finish]}
        order = self.ffcv.loader.OrderOption.RANDOM
        loader = self.ffcv.Loader(self.beton, work.batch, num_workers=CORES, order=order, pipelines=pipelines)
        return (batch for _ in count() for batch, _ in loader)


class Ours(Contender):
    def __init__(self, work: Work, name: str, storage: str) -> None:
        super().__init__(work)
        from importlib import import_module

        self.loaders = import_module("fastplm.loaders")
        self.name = name
        self.storage = storage
        self.module = import_module(f"fastplm.loaders.{'torch' if name == 'auto' else name}_loader")

    def pack(self) -> None:
        files = sorted(Path(self.work.files).glob("*/*"))
        self.labels = [int(file.parent.name) for file in files]
        self.built = self.loaders.build_pack(files, self.work.side, storage=self.storage, cache_dir=self.work.cache)
        if self.name == "ffcv":
            self.module.write_beton(self.built)

    def forever(self) -> Iterator[Tensor]:
        work = self.work
        ours = self.loaders
        view = ours.RandomCrop(work.size, work.pad) if work.kind == "train" else ours.FiveCrop(work.size, work.part)
        loader = ours.create_loader(self.built, self.labels, self.name, device=DEVICE)
        sampler = ours.Sampler(self.built.usable)
        return (
            batch.images for epoch in count() for batch in loader.batches(sampler.order(epoch), view, work.batch, epoch)
        )


CONTENDERS: dict[str, tuple[Any, ...]] = {
    "ImageFolder": (Torchvision,),
    "timm": (Timm,),
    "DALI": (Dali,),
    "FFCV, raw": (Ffcv, "raw"),
    "FFCV, JPEG": (Ffcv, "jpg"),
    "fastplm auto, raw": (Ours, "auto", "raw"),
    "fastplm torch, JPEG": (Ours, "torch", "jpeg"),
    "fastplm dali, raw": (Ours, "dali", "raw"),
    "fastplm dali, JPEG": (Ours, "dali", "jpeg"),
    "fastplm ffcv, raw": (Ours, "ffcv", "raw"),
    "fastplm ffcv, JPEG": (Ours, "ffcv", "jpeg"),
}
