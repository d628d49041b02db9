"""Describe and build timm models."""

import difflib
from functools import partial
from typing import Any

import timm
import torch
from timm.models import PretrainedCfg, get_deprecated_models, load_model_config_from_hf, parse_model_name
from timm.models._hub import load_model_config_from_path as read_model_folder  # timm has no public name for it

from ..config.model_card import Architecture, ModelCard
from ..errors import InputError, first_line
from . import small_networks
from .single_head import with_single_head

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
            return timm.get_pretrained_cfg(_current_name(name)) or PretrainedCfg()
    except (OSError, RuntimeError, ValueError, KeyError, AssertionError) as error:
        raise InputError(f"Unknown model {name!r}: {first_line(error)}") from error
    close = difflib.get_close_matches(name, timm.list_models())
    hint = f"Did you mean {' or '.join(close)}?" if close else f"Or use one of {', '.join(SMALL_NETWORKS)}."
    raise InputError(f"Unknown model {name!r}: --model takes a timm name. {hint}")


def _current_name(name: str) -> str:
    """timm builds a model by a deprecated name, but describes it only by the new one."""
    if ":" in name:  # a folder, or a model on the hub
        return name
    architecture, dot, tag = name.partition(".")
    current = get_deprecated_models().get(architecture) or architecture
    return f"{current.partition('.')[0]}.{tag}" if dot else current


def _inspect(name: str) -> Architecture:
    model = timm.create_model(_current_name(name))
    return Architecture(
        weights=sum(weight.numel() for weight in model.parameters()),
        has_batch_norm=any(isinstance(module, torch.nn.BatchNorm2d) for module in model.modules()),
    )


def create_model(name: str, classes: int, image_size: int, pretrained: bool) -> Any:
    card = describe(name)
    sized: dict[str, Any] = {"img_size": image_size} if card.fixed_size else {}
    try:
        model = timm.create_model(_current_name(name), pretrained=pretrained, num_classes=classes, **sized)
    except Exception as error:  # the hub's clients raise many types
        if not pretrained:
            raise InputError(f"{name} cannot be built for --image-size {image_size}: {first_line(error)}") from error
        raise InputError(
            f"Cannot get the pretrained weights of {name} ({first_line(error)}). "
            "Choose another with --model, or train from scratch with --no-pretrained."
        ) from error
    try:
        return with_single_head(model.eval(), example_batch(model, image_size))
    except InputError:
        raise
    except (RuntimeError, AssertionError, ValueError, IndexError) as error:
        raise InputError(f"{name} does not accept --image-size {image_size}: {first_line(error)}") from error


def example_batch(model: Any, image_size: int) -> torch.Tensor:
    channels = model.pretrained_cfg["input_size"][0]
    return torch.randn(1, channels, image_size, image_size, generator=torch.Generator().manual_seed(0))


def check_model(name: str, image_size: int, pretrained: bool) -> None:
    """Refuse an unsuitable model, or one whose weights cannot be had, before any image is packed."""
    create_model(name, 2, image_size, pretrained)
