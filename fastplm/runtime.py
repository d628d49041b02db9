"""The hardware that a job runs on: device, processes, threads and precision."""

import gc
import os
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import joblib
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from accelerate.utils import convert_to_fp32
from torch import Tensor

from .cpu_tuning import keep_freed_memory
from .loaders.errors import InputError

Result = TypeVar("Result")


def start_accelerator(
    precision: str = "auto", accumulate: int = 1, log_with: str | None = None, folder: Path | None = None
) -> Accelerator:
    processes = int(os.environ.get("WORLD_SIZE", "1"))
    # Accelerate fixes the precision once per process, and a program may train several runs.
    AcceleratorState._reset_state()
    try:
        accelerator = Accelerator(
            cpu=processes > 1 and not torch.cuda.is_available(),
            mixed_precision={"auto": _best_precision(), "fp32": "no"}.get(precision, precision),
            gradient_accumulation_steps=accumulate,
            dynamo_backend="no",  # networks compile their own backbones
            log_with=log_with,
            project_dir=folder,
        )
    except ValueError as error:
        raise InputError(str(error)) from error
    if log_with and not accelerator.log_with:
        raise InputError(f"--log-with {log_with} needs its package: pip install {log_with}")
    if accelerator.num_processes != processes:
        raise InputError(f"{processes} processes were started, but Accelerate joined {accelerator.num_processes}.")
    if processes > 1:
        _patient_group(torch.distributed.group.WORLD)
    # `accelerate launch` and torchrun set OMP_NUM_THREADS=1.
    torch.set_num_threads(max(1, joblib.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))))
    torch.backends.cudnn.benchmark = True
    if accelerator.device.type == "cpu":
        keep_freed_memory()
    return accelerator


def _best_precision() -> str:
    """16 bits only where the hardware computes in them; emulation is slower than float32."""
    if torch.cuda.is_available():
        major = torch.cuda.get_device_capability()[0]
        return "bf16" if major >= 8 else "fp16" if major == 7 else "no"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() and not torch.backends.mps.is_available() else "no"


def precision_name(accelerator: Accelerator) -> str:
    return "fp32" if accelerator.mixed_precision == "no" else accelerator.mixed_precision


@torch.no_grad()
def infer(accelerator: Accelerator, network: Callable[[Tensor], Any], images: Tensor) -> Any:
    """Run a network in mixed precision and give its outputs in float32."""
    torch.compiler.cudagraph_mark_step_begin()
    with accelerator.autocast():
        return convert_to_fp32(network(images))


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


@cache
def _patient_group(_: object) -> Any:
    """For waits that may take hours, such as for packing. It still ends at once if a process dies."""
    return torch.distributed.new_group(backend="gloo", timeout=timedelta(days=7))


def on_every_process(accelerator: Accelerator, value: Result) -> list[Result]:
    values = [value] * accelerator.num_processes
    if accelerator.num_processes > 1:
        torch.distributed.all_gather_object(values, value, _patient_group(torch.distributed.group.WORLD))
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
    torch.distributed.broadcast_object_list(outcome, 0, _patient_group(torch.distributed.group.WORLD))
    if isinstance(outcome[0], InputError):
        raise outcome[0]
    return outcome[0]


def leave_process_group() -> None:
    """Without this, gloo's threads sometimes abort a process as it exits."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        _patient_group.cache_clear()
        gc.collect()
        torch.distributed.destroy_process_group()
