"""A run's model on disk, in timm's own format."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from timm.models import save_for_hf

from ..errors import InputError, first_line
from .building import read_model_folder
from .single_head import as_timm_model


def save_model(model: Any, folder: Path, classes: Sequence[str], image_size: int, stored_side: int) -> None:
    """Weights, class names and preprocessing, in timm's own format."""
    preprocessing = {
        "input_size": (model.pretrained_cfg["input_size"][0], image_size, image_size),
        "crop_mode": "squash",
        # timm takes floor(size / crop_pct), which must not round down to one pixel less.
        "crop_pct": 1.0 if stored_side == image_size else image_size / (stored_side + 0.01),
    }
    model = as_timm_model(model).to("cpu", memory_format=torch.contiguous_format)
    save_for_hf(model, str(folder), {"label_names": list(classes)}, safe_serialization=True, data_config=preprocessing)
    shutil.copymode(folder / "config.json", folder / "model.safetensors")  # safetensors makes it private


def open_model(folder: Path) -> Any:
    """Only from safetensors, and with no argument that could name another file: the folder may be anyone's."""
    try:
        card, name, arguments = read_model_folder(folder)
        if not timm.is_model(name) or ":" in name or {"checkpoint_path", "pretrained_cfg_overlay"} & set(arguments):
            raise ValueError("its config.json names something other than a timm architecture")
        model = timm.create_model(f"local-dir:{folder}", pretrained=False, num_classes=card["num_classes"])
        model.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot open the model in {folder}: {first_line(error)}") from error
    return model.eval()
