"""Class activation maps: where in an image a network finds a class."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .feature_maps import as_grid
from .network import Network


def activation_map(network: Network, images: Tensor, classes: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """images [B, C, H, W] -> each place's share in a class's logit [B, H, W], and the predicted classes [B].

    The class is the predicted one unless given. Activations times their gradient are the plain CAM (Zhou et al., CVPR
    2016) for a pooled linear head, and serve other heads too. Where only a class token is pooled, the head reads each
    patch instead.
    """
    model = network.model
    with torch.no_grad():
        maps = network.maps(images)
        if not isinstance(maps, Tensor) or maps.dim() < 3:  # several branches, with no one map
            return torch.zeros_like(images[:, 0]), model.forward_head(maps).argmax(1)
    with torch.enable_grad():
        logits = model.forward_head(maps.requires_grad_().clone())  # a head may start with an in-place step
        predicted = logits.argmax(1)
        classes = predicted if classes is None else classes
        (gradient,) = torch.autograd.grad(logits.gather(1, classes[:, None]).sum(), maps)
    if maps.dim() == 3 and getattr(model, "global_pool", None) == "token":
        gradient = gradient[:, :1].expand_as(maps)
    heat = as_grid(model, maps.detach().float() * gradient).sum(3)
    return F.interpolate(heat[:, None], images.shape[2:], mode="bilinear")[:, 0], predicted


def hottest(heat: Tensor, count: int) -> Tensor:
    """[B, H, W] -> a mask of each map's `count` hottest pixels [B, 1, H, W]."""
    flat = heat.flatten(1)
    return torch.zeros_like(flat, dtype=torch.bool).scatter_(1, flat.topk(count).indices, True).view_as(heat)[:, None]


def label_emphasized(network: Network, images: Tensor, area: int) -> Tensor:
    """Part labels [B, 2]: without the `area` hottest pixels, and with only those. A masked pixel is the mean colour."""
    hot = hottest(activation_map(network, images)[0], area)
    return torch.stack([network(images * shown).argmax(1) for shown in (~hot, hot)], 1)
