"""What the processes of a job tell each other."""

import gc
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch import Tensor

from ..errors import InputError

Result = TypeVar("Result")


def gather_rows(accelerator: Accelerator, rows: Tensor) -> Tensor:
    """Every process's rows, in the order that they were dealt out. The gradient flows to this process's own."""
    world = accelerator.num_processes
    if world == 1:
        return rows
    if rows.numel() == 0:
        return rows.repeat_interleave(world, 0)
    shares = list(accelerator.gather(rows.detach().contiguous()).chunk(world))
    if rows.requires_grad:  # times `world`, since the processes' gradients are averaged
        shares[accelerator.process_index] = rows.detach() + world * (rows - rows.detach())
    return torch.stack(shares, 1).flatten(0, 1)


def open_patient_group() -> Any:
    """A group for waits that may take hours, such as for packing. It still ends at once if a process dies."""
    return _patient_group(dist.group.WORLD)


@cache
def _patient_group(_world: object) -> Any:
    return dist.new_group(backend="gloo", timeout=timedelta(days=7))


def on_every_process(accelerator: Accelerator, value: Result) -> list[Result]:
    """Each process's `value`, by rank."""
    values = [value] * accelerator.num_processes
    if accelerator.num_processes > 1:
        dist.all_gather_object(values, value, open_patient_group())
    return values


def on_main(accelerator: Accelerator, action: Callable[[], Result]) -> Result:
    """The first process acts while the others wait; all get its result, or its `InputError`."""
    if accelerator.num_processes == 1:
        return action()
    outcome: list[Any] = [None]
    if accelerator.is_main_process:
        try:
            outcome = [action()]
        except InputError as error:
            outcome = [error]
    dist.broadcast_object_list(outcome, 0, open_patient_group())
    if isinstance(outcome[0], InputError):
        raise outcome[0]
    return outcome[0]


def leave_process_group() -> None:
    """Without this, gloo's threads sometimes abort a process as it exits."""
    if dist.is_available() and dist.is_initialized():
        _patient_group.cache_clear()
        gc.collect()
        dist.destroy_process_group()
