"""`predict` beside the manual's plain timm recipe: how often they agree, and how long each takes.

    python benches/serving.py RUN FOLDER [--enlarge 4]

--enlarge first saves the images that many times larger, as JPEG, where `predict` decodes at a reduced scale.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image, ImageOps

import fastplm
from fastplm.console import console
from fastplm.loaders.launcher import usable_cores


class Files(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path], transform: Any) -> None:
        self.paths = paths
        self.transform = transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(ImageOps.exif_transpose(Image.open(self.paths[index])).convert("RGB"))


def enlarged(path: Path, factor: int, out: Path) -> Path:
    """With grain, since a real photo of that size has detail down to its pixels."""
    image = Image.open(path).convert("RGB")
    image = image.resize((factor * image.width, factor * image.height), Image.Resampling.LANCZOS)
    Image.blend(image, Image.effect_noise(image.size, 60).convert("RGB"), 0.1).save(out, quality=90)
    return out


def timed(action: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return action(), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=1500)
    parser.add_argument("--enlarge", type=int)
    args = parser.parse_args()
    console.quiet = True
    run = fastplm.load(args.run)
    model = timm.create_model(f"local-dir:{args.run}/model", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        paths = sorted(args.folder.rglob("*.jpg"))[: args.images]
        if args.enlarge:
            paths = [enlarged(path, args.enlarge, Path(scratch, f"{n}.jpg")) for n, path in enumerate(paths)]
        files = Files(paths, transform)
        plain_one = statistics.median(timed(lambda n=n: model(files[n][None]))[1] for n in range(15))  # type: ignore[misc]
        our_one = statistics.median(timed(lambda n=n: run.predict(paths[n]))[1] for n in range(15))  # type: ignore[misc]
        loader = torch.utils.data.DataLoader(files, 32, num_workers=usable_cores())
        plain, plain_seconds = timed(lambda: torch.cat([model(batch).argmax(1) for batch in loader]))
        ours, our_seconds = timed(lambda: run.predict(paths))
    agreement = np.mean(np.array(run.classes)[plain] == np.array(ours["predicted"]))
    print(f"{run.config['model']} at {run.config['image_size']} px, {len(paths):,} images")
    print(f"The same class: {agreement:.2%}. Unfamiliar: {np.mean(ours['unfamiliar']):.1%}.")
    print(f"One image: {1000 * our_one:.1f} ms against {1000 * plain_one:.1f} ms, {plain_one / our_one:.2f}x")
    print(f"All: {our_seconds:.1f} s against {plain_seconds:.1f} s, {plain_seconds / our_seconds:.2f}x")


if __name__ == "__main__":
    main()
