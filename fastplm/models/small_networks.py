"""The paper's small networks, registered with timm so that they are built, saved and opened like any other."""

from typing import Any

import torch.nn.functional as F
from timm.models import ResNet, build_model_with_cfg, generate_default_cfgs, register_model
from timm.models.resnet import BasicBlock
from torch import Tensor, nn

_CIFAR = {"input_size": (3, 32, 32), "mean": (0.4914, 0.4822, 0.4465), "std": (0.247, 0.2435, 0.2616)}
_COMMON = {"num_classes": 10, "crop_pct": 1.0, "interpolation": "bilinear", "first_conv": "conv1", "classifier": "fc"}
default_cfgs = generate_default_cfgs(
    {
        "lenet5": {"input_size": (1, 28, 28), "mean": (0.1307,), "std": (0.3081,), "fixed_input_size": True, **_COMMON},
        "resnet18_cifar": {**_CIFAR, **_COMMON},
        "resnet34_cifar": {**_CIFAR, **_COMMON},
    }
)


class LeNet(nn.Module):
    """LeNet-5 with ReLU and max-pooling."""

    num_features = head_hidden_size = 84

    def __init__(self, num_classes: int = 10, in_chans: int = 1, img_size: int | tuple[int, int] = 28) -> None:
        super().__init__()
        side = (img_size if isinstance(img_size, int) else img_size[0]) // 4 - 2
        self.in_chans = in_chans
        self.conv1 = nn.Conv2d(in_chans, 6, 5, padding=2)
        self.conv2 = nn.Conv2d(6, 16, 5)
        self.fc1 = nn.Linear(16 * side * side, 120)
        self.fc2 = nn.Linear(120, 84)
        self.reset_classifier(num_classes)

    def get_classifier(self) -> nn.Linear:
        return self.fc

    def reset_classifier(self, num_classes: int) -> None:
        self.num_classes = num_classes
        self.fc = nn.Linear(84, num_classes)

    def forward_features(self, images: Tensor) -> Tensor:
        # Pooling before the ReLU gives the same values with a quarter of the work.
        hidden = F.max_pool2d(self.conv1(images), 2).relu()
        return F.max_pool2d(self.conv2(hidden), 2).relu()

    def forward_head(self, maps: Tensor, pre_logits: bool = False) -> Tensor:
        features = self.fc2(self.fc1(maps.flatten(1)).relu()).relu()
        return features if pre_logits else self.fc(features)

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))


class SmallResNet(ResNet):
    """A ResNet with a 3x3 stem and no max-pool, for images of about 32 pixels."""

    def __init__(self, layers: tuple[int, ...], in_chans: int = 3, **kwargs: Any) -> None:
        super().__init__(BasicBlock, layers, in_chans=in_chans, zero_init_last=False, **kwargs)
        self.add_module("conv1", nn.Conv2d(in_chans, 64, 3, padding=1, bias=False))
        self.add_module("maxpool", nn.Identity())


@register_model
def lenet5(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    return build_model_with_cfg(LeNet, "lenet5", pretrained, **kwargs)


@register_model
def resnet18_cifar(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    return build_model_with_cfg(SmallResNet, "resnet18_cifar", pretrained, layers=(2, 2, 2, 2), **kwargs)


@register_model
def resnet34_cifar(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    return build_model_with_cfg(SmallResNet, "resnet34_cifar", pretrained, layers=(3, 4, 6, 3), **kwargs)
