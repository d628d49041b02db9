"""Cut an epoch into this process's batches."""

import math

import numpy as np
from accelerate import Accelerator

from ..loaders import Sampler


def shuffled_batches(
    accelerator: Accelerator, indices: np.ndarray, batch_size: int, balance_by: np.ndarray | None, seed: int, epoch: int
) -> np.ndarray:
    """[steps, images a step]. An update of `batch_size` images is shared out over processes and accumulated steps."""
    world = accelerator.num_processes
    steps_per_update = accelerator.gradient_accumulation_steps
    shares = world * steps_per_update
    per_step = max(2, min(batch_size, len(indices)) // shares)  # batch norm needs two images
    sampler = Sampler(indices, seed, balance_by, per_step * shares, accelerator.process_index, world)
    order = sampler.order(epoch)
    updates = math.ceil(len(order) / (per_step * steps_per_update))
    return np.resize(order, (updates * steps_per_update, per_step))


def share_of_batches(accelerator: Accelerator, batches: np.ndarray) -> np.ndarray:
    """[steps, ..., batch] -> [steps, images a step]. The last axis is dealt out, with repeats to make equal shares."""
    world = accelerator.num_processes
    width = batches.shape[-1]
    padded_width = math.ceil(width / world) * world
    columns = np.arange(accelerator.process_index, padded_width, world) % width
    return batches[..., columns].reshape(len(batches), -1)
