"""How much adaptation a default run can afford.

It is counted in operations and not in seconds, so that a resumed run and every process come to the same plan.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from ...job import Job
from ...models.network import Network
from ...models.tail import FRONT_SHARE, KEPT_PATCHES

CPU_FROZEN_RUNS = 3.5
"""On top of the frozen run itself. The whole then stays within five of them."""
GPU_FROZEN_RUNS = 8
START_UP = 3e12
PER_IMAGE = 3e8
"""What a frozen run spends beside its backbone, in operations of equal time: once, and for each image."""
STEP_PASSES = 3.3  # forward, backward and optimizer, in forward passes
TAIL_STEP_PASSES = 4  # its few tokens make the optimizer count for more
MAX_EPOCHS = 12
HALVES_SHARE = 1 / 3


class Budget(NamedTuple):
    halves_epochs: int
    final_epochs: int
    passes: float
    """The whole cost, in passes of the frozen backbone over the images."""


def share_out(epochs: int) -> tuple[int, int]:
    """For the two halves, and for the final network, which starts from them."""
    halves = max(1, round(HALVES_SHARE * epochs))
    return halves, max(1, epochs - halves)


def afford(job: Job, network: Network, is_split: bool, is_stored: bool) -> Budget:
    """`is_split`: only a tail trains. `is_stored`: its input is computed once."""
    count = len(job.images)
    one_pass = count * _operations(job, network)
    overhead = (START_UP + count * PER_IMAGE) / one_pass
    frozen_runs = CPU_FROZEN_RUNS if job.device.type == "cpu" else GPU_FROZEN_RUNS
    epoch = STEP_PASSES
    if is_split:
        epoch = TAIL_STEP_PASSES * (1 - FRONT_SHARE) * KEPT_PATCHES + (0 if is_stored else FRONT_SHARE)
    judging = 1 + overhead / 2
    epochs = min(round((frozen_runs * (1 + overhead) - judging) / epoch), MAX_EPOCHS)
    if epochs < 2:
        return Budget(0, 0, 0)
    return Budget(*share_out(epochs), passes=judging + epochs * epoch)


def _operations(job: Job, network: Network) -> int:
    images, _, _ = next(job.images.batches(np.arange(1), 1))
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network.model.forward_features(images)
    return max(counter.get_total_flops(), 1)
