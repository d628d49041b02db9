"""What each method's training step costs, beside the passes of its backbones alone.

    python benches/method_steps.py --model resnet18_cifar --batch-size 64

A step is timed in the real loop, with loading, augmentation, losses, other networks and optimizers. Then its backbone
passes are repeated alone, forward and backward as they were. Each method's row is its stage with the worst ratio.
Pixels and labels are random. Give it the machine to itself.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

import fastplm
from fastplm.console import console
from fastplm.engine.loop import Loop
from fastplm.loaders import Batch
from fastplm.methods import METHODS
from fastplm.models.network import Network

real_step = Loop.step
real_maps = Network.maps


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


class Stopwatch:
    def __init__(self) -> None:
        self.times: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self.since = now()

    def step(self, loop: Loop, batch: Batch) -> Tensor:
        passes = []

        def maps(network: Network, images: Tensor) -> Tensor:
            result = real_maps(network, images)
            passes.append((network, images.detach(), result.requires_grad))
            return result

        with patch.object(Network, "maps", maps):
            loss = real_step(loop, batch)
        middle = now()
        for network, images, learns in passes:
            with torch.set_grad_enabled(learns), loop.accelerator.autocast():
                logits = network(images)
            if learns:
                logits.float().mean().backward()
        end = now()
        loop.learner.zero_grad()
        if loop.stage.position.step > 0:  # the first also holds the stage's start, and compilation
            self.times[loop.stage.name].append((middle - self.since, end - middle))
        self.since = now()
        return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="resnet18_cifar")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--steps", type=int, default=6, help="a stage")
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    count = args.steps * args.batch_size
    rng = np.random.default_rng(0)
    console.quiet = True
    images = rng.integers(0, 256, (count, 32, 32, 3), np.uint8)
    labels = np.arange(count) % 10
    options: dict[str, Any] = {"model": args.model, "batch_size": args.batch_size, "compile": args.compile}
    options |= {"val": (images[:10], labels[:10]), "schedule": "paper", "epochs": 1, "lr": 1e-4}
    print("| Method | Stage | Step, ms | Backbones alone, ms | Ratio |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for method in args.methods:
            watch = Stopwatch()
            with (
                patch.object(Loop, "step", lambda *given, watch=watch: watch.step(*given)),
                tempfile.TemporaryDirectory() as out,
            ):
                fastplm.train(
                    (images, labels),
                    out,
                    method=method,
                    cache_dir=scratch,
                    reuse_dir=None if method == "ce" else scratch,
                    **options,
                )
            medians = {
                stage: list(map(statistics.median, zip(*times, strict=True))) for stage, times in watch.times.items()
            }
            stage, (whole, alone) = max(medians.items(), key=lambda item: item[1][0] / item[1][1])
            print(f"| {method} | {stage} | {1000 * whole:.0f} | {1000 * alone:.0f} | {whole / alone:.2f} |", flush=True)


if __name__ == "__main__":
    main()
