"""A run sets seeds, threads and Accelerate's state. A program that calls it gets its own back."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from accelerate.state import AcceleratorState, GradientState, PartialState

# Accelerate keeps one state for the whole process, and has no public way to set it aside.
SHARED_STATES = (PartialState, AcceleratorState, GradientState)


@contextmanager
def borrowed_process() -> Iterator[None]:
    """Inside, gradients are on and autocast is off, whatever the caller has chosen."""
    states = [dict(kind._shared_state) for kind in SHARED_STATES]
    python_random = random.getstate()
    numpy_random = np.random.get_state()
    threads = torch.get_num_threads()
    tunes_cudnn = torch.backends.cudnn.benchmark
    default_type = torch.get_default_dtype()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    AcceleratorState._shared_state.clear()
    GradientState._shared_state.clear()
    torch.set_default_dtype(torch.float32)
    try:
        with (
            torch.random.fork_rng(gpus, device_type="cuda"),
            torch.inference_mode(False),
            torch.enable_grad(),
            # Autocast forgets its copies of the weights only as its outermost block ends, so it must keep none.
            torch.autocast("cuda" if torch.cuda.is_available() else "cpu", enabled=False, cache_enabled=False),
        ):
            yield
    finally:
        for kind, state in zip(SHARED_STATES, states, strict=True):
            kind._shared_state.clear()
            kind._shared_state.update(state)
        random.setstate(python_random)
        np.random.set_state(numpy_random)
        torch.set_num_threads(threads)
        torch.backends.cudnn.benchmark = tunes_cudnn
        torch.set_default_dtype(default_type)
