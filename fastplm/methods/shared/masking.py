"""Change a network's last features on their way to the head, as both kinds of dropout do."""

from collections.abc import Callable
from contextlib import nullcontext

from torch import Tensor, nn

from ...models.network import Network

Mask = Callable[[Tensor], Tensor]


def masked_logits(network: Network, images: Tensor, last: Mask, wide: Mask) -> Tensor:
    """`last` changes the features. `wide` changes the layer before them, if the network has two wide ones."""
    layer = first_wide_layer(network)
    with layer.register_forward_hook(lambda _, __, outputs: wide(outputs)) if layer else nullcontext():
        return network.classify(last(network.features(images)))


def first_wide_layer(network: Network) -> nn.Module | None:
    """VGG has one."""
    return getattr(getattr(network.model, "pre_logits", None), "act1", None)
