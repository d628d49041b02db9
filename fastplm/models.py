"""Build, save and open timm models."""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from timm.models import PretrainedCfg, load_model_config_from_hf, parse_model_name, save_for_hf
from timm.models._hub import load_model_config_from_path

from . import small_networks
from .loaders.errors import InputError

SMALL_NETWORKS = tuple(small_networks.default_cfgs)


def describe(name: str) -> PretrainedCfg:
    """A model's input size, mean and deviation, without building it."""
    try:
        source, place = parse_model_name(name)
        if source:
            stored = (load_model_config_from_path if source == "local-dir" else load_model_config_from_hf)(place)[0]
            return PretrainedCfg(**{key: value for key, value in stored.items() if hasattr(PretrainedCfg, key)})
        if timm.is_model(name):
            return timm.get_pretrained_cfg(name) or PretrainedCfg()
    except (OSError, RuntimeError, ValueError, KeyError, AssertionError) as error:
        raise InputError(f"Unknown model {name!r}: {_first_line(error)}") from error
    close = difflib.get_close_matches(name, timm.list_models())
    hint = f"Did you mean {' or '.join(close)}?" if close else f"Or use one of {', '.join(SMALL_NETWORKS)}."
    raise InputError(f"Unknown model {name!r}: --model takes a timm name. {hint}")


def inspect_architecture(name: str) -> tuple[int, bool]:
    """The number of weights, and whether the model has batch norm."""
    model = timm.create_model(name)
    batch_norm = any(isinstance(module, torch.nn.BatchNorm2d) for module in model.modules())
    return sum(weight.numel() for weight in model.parameters()), batch_norm


def create_model(name: str, classes: int, image_size: int, pretrained: bool) -> Any:
    card = describe(name)
    sized: dict[str, Any] = {"img_size": image_size} if card.fixed_input_size else {}
    try:
        model = timm.create_model(name, pretrained=pretrained, num_classes=classes, **sized)
    except Exception as error:  # the hub's clients raise many types
        if not pretrained:
            raise InputError(f"{name} cannot be built for --image-size {image_size}: {_first_line(error)}") from error
        raise InputError(
            f"Cannot get the pretrained weights of {name} ({_first_line(error)}). "
            "Choose another with --model, or train from scratch with --no-pretrained."
        ) from error
    try:
        with torch.no_grad():
            model.eval()(torch.zeros(1, card.input_size[0], image_size, image_size))
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{name} does not accept --image-size {image_size}: {_first_line(error)}") from error
    return model


def save_model(model: Any, folder: Path, classes: Sequence[str], image_size: int, stored_side: int) -> None:
    """Weights, class names and preprocessing, in timm's own format."""
    preprocessing = {
        "input_size": (model.pretrained_cfg["input_size"][0], image_size, image_size),
        "crop_mode": "squash",
        # timm takes floor(size / crop_pct), which must not round down to one pixel less.
        "crop_pct": 1.0 if stored_side == image_size else image_size / (stored_side + 0.01),
    }
    model = model.to("cpu", memory_format=torch.contiguous_format)
    save_for_hf(model, str(folder), {"label_names": list(classes)}, safe_serialization=True, data_config=preprocessing)


def open_model(folder: Path) -> Any:
    """Only from safetensors, and with no argument that could name another file: the folder may be anyone's."""
    try:
        card, name, arguments = load_model_config_from_path(folder)
        if not timm.is_model(name) or ":" in name or {"checkpoint_path", "pretrained_cfg_overlay"} & set(arguments):
            raise ValueError("its config.json names something other than a timm architecture")
        model = timm.create_model(f"local-dir:{folder}", pretrained=False, num_classes=card["num_classes"])
        model.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot open the model in {folder}: {_first_line(error)}") from error
    return model.eval()


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:160]
