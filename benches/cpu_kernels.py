"""What each hand-written speed-up for CPUs gains on its own, with the precision and all else held equal.

    python benches/cpu_kernels.py

Each row times whole training steps with and without one speed-up, in turns, and gives the ratio of the median times.
The allocator cannot be switched back, so its rows are measured in fresh processes. Give it the machine to itself.
"""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from unittest.mock import patch

import torch
import torch.nn.functional as F

from fastplm.allocator import keep_freed_memory
from fastplm.models import cpu_kernels
from fastplm.models.building import create_model, describe
from fastplm.models.network import Network

TURNS = 9
SMALL_MAPS = ("resnet18", 64, 64)  # its last maps are 2x2
WORK = [("lenet5", 28, 128), SMALL_MAPS, ("resnet18", 96, 32), ("resnet18_cifar", 32, 128)]
"""Model, image size and batch size."""
Switch = Callable[[], AbstractContextManager]


def make_step(model: str, size: int, batch_size: int) -> Callable[[], None]:
    network = Network(create_model(model, 10, size, pretrained=False).to(memory_format=torch.channels_last)).train()
    optimizer = torch.optim.SGD(network.parameters(), 1e-4, momentum=0.9, fused=True)
    images = torch.randn(batch_size, describe(model).channels, size, size).contiguous(memory_format=torch.channels_last)
    labels = torch.arange(batch_size) % 10

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16):
            logits = network(images)
        F.cross_entropy(logits.float(), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def seconds(step: Callable[[], None], switch: Switch = nullcontext) -> float:
    """Of one step, averaged over at least a tenth of a second."""
    with switch():
        start = time.perf_counter()
        steps = 0
        while time.perf_counter() - start < 0.1:
            step()
            steps += 1
        return (time.perf_counter() - start) / steps


def gain(step: Callable[[], None], without: Switch) -> float:
    turns = [(seconds(step, without), seconds(step)) for _ in range(TURNS + 1)]
    slow, fast = zip(*turns[1:], strict=True)
    return statistics.median(slow) / statistics.median(fast)


def seconds_in_this_process(keep_memory: bool, work: tuple[str, int, int]) -> float:
    if keep_memory:
        keep_freed_memory()
    step = make_step(*work)
    return statistics.median([seconds(step) for _ in range(TURNS)][2:])


def without_small_map_kernel() -> AbstractContextManager:
    return patch.object(cpu_kernels, "convolve_by_pixel", partial(F.conv2d, padding=1))


def main() -> None:
    keep_freed_memory()
    print("| Speed-up | Model | Pixels | Batch | Gain |\n|---|---|--:|--:|--:|")
    for work in WORK:
        gains = {}
        if work == SMALL_MAPS:
            gains["Convolution by pixel"] = gain(make_step(*work), without_small_map_kernel)
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            slow, fast = pool.starmap(seconds_in_this_process, [(False, work), (True, work)], chunksize=1)
        gains["Keeping freed memory"] = slow / fast
        for name, ratio in gains.items():
            print(f"| {name} | {' | '.join(map(str, work))} | {ratio:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
