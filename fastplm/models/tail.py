"""Fine-tune a vision transformer for a seventh of the cost: only its later blocks, on a random quarter of the patches.

The earlier blocks stay as they are, so their output can be computed once. By then the class token has seen every patch,
and dropping most of them serves as augmentation.
"""

import copy

import torch
from timm.models import VisionTransformer
from torch import Tensor, nn

from .network import Network

FRONT_SHARE = 0.5  # of the blocks
KEPT_PATCHES = 0.25
RATE_DECAY = 0.8  # from each block to the one before it


def can_split(network: Network) -> bool:
    return type(network.model) is VisionTransformer and len(network.model.blocks) > 1


def front_blocks(network: Network) -> int:
    return round(FRONT_SHARE * len(network.model.blocks))


def front_tokens(network: Network, images: Tensor) -> Tensor:
    """[B, tokens, D], as the earlier blocks give them."""
    (found,) = network.model.forward_intermediates(
        images, [front_blocks(network) - 1], True, stop_early=True, output_fmt="NLC", intermediates_only=True
    )
    return torch.cat(found[::-1], 1) if isinstance(found, tuple) else found


class Tail(Network):
    """A copy of a network that takes `front_tokens` in place of images."""

    def __init__(self, network: Network) -> None:
        super().__init__(copy.deepcopy(network.model).requires_grad_(False))
        model = self.model
        self.start = front_blocks(network)
        for module in (model.blocks[self.start :], model.norm, model.fc_norm, model.attn_pool, model.head):
            if module is not None:
                module.requires_grad_(True)

    def maps(self, images: Tensor) -> Tensor:
        tokens = self._thin_out(images) if self.training else images
        return self.model.norm(self.model.blocks[self.start :](tokens))

    def _thin_out(self, tokens: Tensor) -> Tensor:
        prefix = self.model.num_prefix_tokens
        count, length, width = tokens.shape
        draws = tokens.new_empty(count, length).uniform_()
        draws[:, :prefix] = torch.arange(-prefix, 0, device=tokens.device)
        kept = draws.argsort(1)[:, : prefix + max(1, round(KEPT_PATCHES * (length - prefix)))]
        return tokens.gather(1, kept[:, :, None].expand(-1, -1, width))

    def rate_factors(self) -> dict[nn.Parameter, float]:
        last_first = reversed(self.model.blocks[self.start :])
        return {weight: RATE_DECAY**depth for depth, block in enumerate(last_first) for weight in block.parameters()}
