"""The hardware that a job runs on: device, threads and precision."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, PartialState
from accelerate.state import AcceleratorState
from accelerate.utils import convert_to_fp32, parse_flag_from_env
from torch import Tensor

from ..errors import InputError
from ..loaders.launcher import usable_cores, users_threads
from .launch_options import launched_precision, refuse_sharding
from .processes import open_patient_group

Outputs = TypeVar("Outputs")


def start_accelerator(
    precision: str = "auto", accumulate: int = 1, log_with: str | None = None, folder: Path | None = None
) -> Accelerator:
    refuse_sharding()
    processes = int(os.environ.get("WORLD_SIZE", "1"))
    device = default_device()
    precision = _choose_precision(launched_precision(precision), device)
    # Accelerate fixes the precision once per process, with no public way back, and a program may train several runs.
    AcceleratorState._reset_state()
    try:
        accelerator = Accelerator(
            cpu=_must_use_cpu(),
            mixed_precision="no" if precision == "fp32" else precision,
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
        open_patient_group()

    processes_here = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    torch.set_num_threads(users_threads() or max(1, usable_cores() // processes_here))
    torch.backends.cudnn.benchmark = True
    return accelerator


def _must_use_cpu() -> bool:
    is_one_of_several = int(os.environ.get("WORLD_SIZE", "1")) > 1
    return parse_flag_from_env("ACCELERATE_USE_CPU") or (is_one_of_several and not torch.cuda.is_available())


def default_device() -> torch.device:
    return PartialState(cpu=_must_use_cpu()).device


def accelerator_for_stage(accelerator: Accelerator, has_idle_weights: bool) -> Accelerator:
    """An accelerator holds on to whatever it has prepared, so each stage gets one that ends with the stage."""
    own = Accelerator(
        mixed_precision=accelerator.mixed_precision,
        gradient_accumulation_steps=accelerator.gradient_accumulation_steps,
        dynamo_backend="no",
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=has_idle_weights)],
    )
    own.scaler = accelerator.scaler  # fp16's loss scale carries over
    return own


def _choose_precision(precision: str, device: torch.device) -> str:
    if precision == "fp16" and device.type == "cpu":
        raise InputError("fp16 needs a GPU. On a CPU, use --precision bf16 or fp32.")
    return fastest_precision(device) if precision == "auto" else precision


def fastest_precision(device: torch.device) -> str:
    """16 bits only where the hardware computes in them; emulation is slower than float32."""
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        if generation >= 8:  # Ampere
            return "bf16"
        if generation == 7:  # Volta and Turing
            return "fp16"
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return "bf16"
    return "fp32"


def precision_name(accelerator: Accelerator) -> str:
    return "fp32" if accelerator.mixed_precision == "no" else accelerator.mixed_precision


@torch.no_grad()
def infer(accelerator: Accelerator, network: Callable[[Tensor], Outputs], images: Tensor) -> Outputs:
    """Run a network in mixed precision and give its outputs in float32."""
    torch.compiler.cudagraph_mark_step_begin()
    with accelerator.autocast():
        return convert_to_fp32(network(images))
