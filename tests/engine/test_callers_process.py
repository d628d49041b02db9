import random

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState
from PIL import Image

import fastplm


def test_training_and_predicting_leave_the_process_as_it_was(tmp_path, digits, quick, any_precision, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    own = Accelerator(gradient_accumulation_steps=4)

    def state():
        seeds = (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
        settings = (torch.get_num_threads(), torch.backends.cudnn.benchmark, Image.MAX_IMAGE_PIXELS)
        return own.mixed_precision, own.gradient_accumulation_steps, seeds, settings, torch.is_grad_enabled()

    with torch.inference_mode():
        before = state()
        run = fastplm.train((digits[0][:60], digits[1][:60]), tmp_path, precision="bf16", **quick)
        Image.new("L", (99, 99)).save(tmp_path / "large.png")
        assert run.predict(tmp_path / "large.png")["predicted"][0].as_py() in run.classes
        assert state() == before
    AcceleratorState._reset_state()
    GradientState._reset_state()
