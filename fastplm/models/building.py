"""Describe and build timm models."""

import difflib
from functools import partial
from typing import Any

import timm
import torch
from timm.models import PretrainedCfg, load_model_config_from_hf, parse_model_name
from timm.models._hub import load_model_config_from_path as read_model_folder  # timm has no public name for it

from ..config.model_card import Architecture, ModelCard
from ..errors import InputError, first_line
from . import small_networks

SMALL_NETWORKS = tuple(small_networks.default_cfgs)


def describe(name: str) -> ModelCard:
    """A model's input and preprocessing, without building it."""
    stored = _pretrained_config(name)
    channels, _, size = stored.input_size
    return ModelCard(
        name,
        has_pretrained_weights=name not in SMALL_NETWORKS,
        channels=channels,
        image_size=size,
        fixed_size=stored.fixed_input_size,
        interpolation=stored.interpolation,
        mean=tuple(stored.mean),
        std=tuple(stored.std),
        inspect=partial(_inspect, name),
    )


def _pretrained_config(name: str) -> PretrainedCfg:
    try:
        source, place = parse_model_name(name)
        if source:
            read = read_model_folder if source == "local-dir" else load_model_config_from_hf
            stored, _, _ = read(place)
            return PretrainedCfg(**{key: value for key, value in stored.items() if hasattr(PretrainedCfg, key)})
        if timm.is_model(name):
            return timm.get_pretrained_cfg(name) or PretrainedCfg()
    except (OSError, RuntimeError, ValueError, KeyError, AssertionError) as error:
        raise InputError(f"Unknown model {name!r}: {first_line(error)}") from error
    close = difflib.get_close_matches(name, timm.list_models())
    hint = f"Did you mean {' or '.join(close)}?" if close else f"Or use one of {', '.join(SMALL_NETWORKS)}."
    raise InputError(f"Unknown model {name!r}: --model takes a timm name. {hint}")


def _inspect(name: str) -> Architecture:
    model = timm.create_model(name)
    return Architecture(
        weights=sum(weight.numel() for weight in model.parameters()),
        has_batch_norm=any(isinstance(module, torch.nn.BatchNorm2d) for module in model.modules()),
    )


def create_model(name: str, classes: int, image_size: int, pretrained: bool) -> Any:
    card = describe(name)
    sized: dict[str, Any] = {"img_size": image_size} if card.fixed_size else {}
    try:
        model = timm.create_model(name, pretrained=pretrained, num_classes=classes, **sized)
    except Exception as error:  # the hub's clients raise many types
        if not pretrained:
            raise InputError(f"{name} cannot be built for --image-size {image_size}: {first_line(error)}") from error
        raise InputError(
            f"Cannot get the pretrained weights of {name} ({first_line(error)}). "
            "Choose another with --model, or train from scratch with --no-pretrained."
        ) from error
    try:
        with torch.no_grad():
            model.eval()(torch.zeros(1, card.channels, image_size, image_size))
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{name} does not accept --image-size {image_size}: {first_line(error)}") from error
    return model
