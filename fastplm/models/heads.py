"""Linear heads on stored features."""

import torch
from torch import Tensor, nn


class LinearHead(nn.Module):
    """As much of a timm model as a `Network` needs, with features for its input."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.fc = nn.Linear(width, classes)

    def get_classifier(self) -> nn.Linear:
        return self.fc

    def reset_classifier(self, classes: int) -> None:
        self.fc = nn.Linear(self.fc.in_features, classes)

    def forward_features(self, features: Tensor) -> Tensor:
        return features

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return features if pre_logits else self.fc(features)


class Standardiser:
    """Centres features and scales them to an average variance of 1."""

    def __init__(self, features: Tensor) -> None:
        variance, self.mean = torch.var_mean(features, 0)
        self.scale = variance.mean().sqrt().clamp_min(1e-6)

    def __call__(self, features: Tensor) -> Tensor:
        return (features - self.mean).div_(self.scale)

    def to_standard(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """A linear head on plain features, as one on standardised ones."""
        return weight * self.scale, bias + weight @ self.mean

    def to_plain(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """A linear head on standardised features, as one on plain ones."""
        return weight / self.scale, bias - weight @ self.mean / self.scale
