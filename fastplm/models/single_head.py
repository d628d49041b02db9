"""Make any timm model end in one linear layer on its features, as every method expects.

Distilled and two-branch models average several heads, and some others put a layer between their `pre_logits` and their
head. For those, the features are whatever the heads take in, side by side.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError


class Tap(nn.Module):
    """A head that remembers its input."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer
        self.inputs: list[Tensor] = []

    def forward(self, inputs: Tensor) -> Tensor:
        self.inputs[:] = [inputs]
        return self.layer(inputs)


class SingleHead(nn.Module):
    """As much of a timm model as a `Network` needs."""

    def __init__(self, model: Any, example: Tensor) -> None:
        super().__init__()
        self.model = model
        self.pretrained_cfg = model.pretrained_cfg
        self.num_prefix_tokens = getattr(model, "num_prefix_tokens", 0)
        self.output_fmt = getattr(model, "output_fmt", "NCHW")
        self.taps = {name: Tap(model.get_submodule(name)) for name in head_names(model)}
        for name, tap in self.taps.items():
            model.set_submodule(name, tap)
        self.gains = self._measure_gains(example)
        """For each head on pooled features, its share in the logits. Any other head is left out."""

        layers = [(self.taps[name].layer, gain) for name, gain in self.gains.items()]
        weight = torch.cat([gain * layer.weight.flatten(1) for layer, gain in layers], 1)
        self.fc = nn.Linear(weight.shape[1], len(weight))
        self.fc.load_state_dict({"weight": weight, "bias": sum(gain * layer.bias for layer, gain in layers)})
        self._freeze_idle_weights(example)

    @torch.enable_grad()
    def _measure_gains(self, example: Tensor) -> dict[str, float]:
        first_logit = self.model(example)[0, 0]
        gains = {}
        for name, tap in self.taps.items():
            if tap.inputs and tap.inputs.pop()[0].numel() == tap.layer.weight[0].numel():
                (gradient,) = torch.autograd.grad(first_logit, tap.layer.bias, retain_graph=True)
                gains[name] = gradient[0].item()
        if not gains:
            raise InputError("This model classifies each place of its map, and not its features. Change --model.")
        return gains

    @torch.enable_grad()
    def _freeze_idle_weights(self, example: Tensor) -> None:
        """Several processes would wait for their gradients."""
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        features = self.forward_head(self.forward_features(example), pre_logits=True)
        for weight, gradient in zip(
            weights, torch.autograd.grad(features.sum(), weights, allow_unused=True), strict=True
        ):
            weight.requires_grad_(gradient is not None)

    def get_classifier(self) -> nn.Linear:
        return self.fc

    def reset_classifier(self, classes: int) -> None:
        self.fc = nn.Linear(self.fc.in_features, classes)

    def forward_features(self, images: Tensor) -> Any:
        return self.model.forward_features(images)

    def forward_head(self, maps: Any, pre_logits: bool = False) -> Tensor:
        self.model.forward_head(maps)
        features = torch.cat([self.taps[name].inputs[0].flatten(1) for name in self.gains], 1)
        for tap in self.taps.values():
            tap.inputs.clear()
        return features if pre_logits else self.fc(features)

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))

    @torch.no_grad()
    def unwrap(self) -> Any:
        """The timm model, whose own heads together now give the same logits. This wrapper is then of no more use."""
        for name, tap in self.taps.items():
            tap.layer.weight.zero_()
            tap.layer.bias.zero_()
            self.model.set_submodule(name, tap.layer)
        layers = [self.taps[name].layer for name in self.gains]
        shares = self.fc.weight.split([layer.weight[0].numel() for layer in layers], 1)
        for layer, share, gain in zip(layers, shares, self.gains.values(), strict=True):
            layer.weight.copy_(share.reshape(layer.weight.shape) / gain)
            layer.bias.copy_(self.fc.bias / sum(self.gains.values()))
        return self.model


def head_names(model: Any) -> list[str]:
    """timm's own list of the layers whose size is the number of classes, as far as the model has them."""
    listed = model.pretrained_cfg.get("classifier") or ()
    modules = dict(model.named_modules())
    names = [name for name in ([listed] if isinstance(listed, str) else listed) if hasattr(modules.get(name), "weight")]
    return names or [name for name, module in modules.items() if module is model.get_classifier()]


def with_single_head(model: Any, example: Tensor) -> Any:
    """`model` is in evaluation mode, and `example` is a batch for it. Most models come back as they are."""
    heads = [model.get_submodule(name) for name in head_names(model)]
    if not heads or not all(isinstance(head, nn.Linear | nn.Conv2d) and head.bias is not None for head in heads):
        raise InputError("This model does not end in a linear layer with a bias. Choose another --model.")
    if len(heads) > 1 or model.get_classifier() is not heads[0]:
        return SingleHead(model, example)

    taken: list[Tensor] = []
    with torch.no_grad(), heads[0].register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0])):
        maps = model.forward_features(example)
        model.forward_head(maps)
        features = model.forward_head(maps, pre_logits=True)
    is_plain = features.numel() == taken[0].numel() and torch.allclose(features.flatten(), taken[0].flatten())
    return model if is_plain else SingleHead(model, example)


def as_timm_model(model: Any) -> Any:
    return model.unwrap() if isinstance(model, SingleHead) else model
