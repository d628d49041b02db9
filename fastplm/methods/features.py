"""One pass over the images for their features, and for part labels where pretrained weights can give them."""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..job import Job
from ..network import Network
from ..parts import pool_parts
from ..ridge import Beliefs, Ridge
from .part_stages import make_part_labels

PART_LABELER_IMAGES = 20_000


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
        return weight / self.scale, bias - weight @ self.mean / self.scale


def linear_labeler(job: Job, network: Network, features: Tensor) -> Network:
    """A copy of the network, whose head takes the given labels at their word."""
    rows = slice(None, None, max(1, len(features) // PART_LABELER_IMAGES))
    labeler = copy.deepcopy(network).eval()
    labeler.set_head(*Ridge(features[rows]).fit(Beliefs.certain(job.labels[rows], job.classes)).head())
    return labeler


def embed(job: Job, network: Network, with_parts: bool) -> tuple[Tensor, Tensor | None]:
    network.eval()
    with job.timed("features"):
        if with_parts and job.settings.pretrained and job.settings.crops == "uniform":
            return _embed_with_pooled_parts(job, network)
        features = job.scan(network.features, job.images, "features", shared="features")
    if not with_parts:
        return features, None
    labeler = linear_labeler(job, network, features) if job.settings.pretrained else network
    return features, make_part_labels(job, labeler, job.images)


def _embed_with_pooled_parts(job: Job, network: Network) -> tuple[Tensor, Tensor]:
    """A linear labeler, fitted to the mean of the feature map, classifies the means of five parts of it."""
    settings = job.settings

    def with_parts(images: Tensor) -> tuple[Tensor, Tensor]:
        maps = network.maps(images)
        parts = pool_parts(network.model, maps, settings.part_side / settings.image_size)
        return network.model.forward_head(maps, pre_logits=True).flatten(1), parts

    # Only a sample keeps its parts' features, to fit the labeler; the rest are labelled as they pass.
    job.checkpoints.depend_on(settings.part_side)
    shuffled = np.random.default_rng(settings.seed).permutation(len(job.images))
    sample, rest = map(np.sort, np.split(shuffled, [PART_LABELER_IMAGES]))
    found, pooled = job.scan(with_parts, job.images, "features", shared="pooled-sample", indices=sample)
    labeler = Ridge(pooled[:, 0]).fit(Beliefs.certain(job.labels[sample], job.classes)).head()

    def label(pooled: Tensor) -> Tensor:
        return torch.cat([F.linear(piece[:, 1:], *labeler).argmax(2) for piece in pooled.split(256)])

    features = found.new_empty(len(shuffled), found.shape[1])
    part_labels = job.labels.new_empty(len(shuffled), 5)
    features[sample], part_labels[sample] = found, label(pooled)
    if len(rest):
        features[rest], part_labels[rest] = job.scan(
            with_parts,
            job.images,
            "features",
            "pooled-rest",
            indices=rest,
            measure=lambda out, _: (out[0], label(out[1])),
        )
    return features, part_labels
