"""One pass over the images for their features, and for part labels where pretrained weights can give them."""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...engine.feeds import ImageFeed
from ...job import Job
from ...loaders import Batch
from ...models.feature_maps import pool_parts
from ...models.network import Network
from ...out_of_sample.beliefs import Beliefs
from ...out_of_sample.ridge import ridge_head
from .part_stages import make_part_labels

PART_LABELER_IMAGES = 20_000  # a linear labeler is fitted to at most about this many


def embed(job: Job, network: Network) -> Tensor:
    """Every training image's features [N, D]."""
    with job.timed("features"):
        return job.scan(network.eval().features, job.images, "features", shared="features")


def embed_with_parts(job: Job, network: Network) -> tuple[Tensor, Tensor]:
    """Features [N, D] and part labels [N, P]. A network without pretrained weights must be a trained labeler."""
    if job.settings.pretrained and job.settings.crops == "uniform" and _has_one_map(job, network):
        with job.timed("features"):
            return _embed_with_pooled_parts(job, network.eval())
    features = embed(job, network)
    labeler = linear_labeler(job, network, features) if job.settings.pretrained else network
    return features, make_part_labels(job, labeler, job.images)


def _has_one_map(job: Job, network: Network) -> bool:
    """A network of several branches has no one map to take parts of."""
    if not isinstance(job.images, ImageFeed):
        return False
    images, _, _ = next(job.images.batches(np.arange(1), 1))
    with torch.no_grad():
        maps = network.eval().model.forward_features(images)
    return isinstance(maps, Tensor) and maps.dim() > 2


def linear_labeler(job: Job, network: Network, features: Tensor) -> Network:
    """A copy of the network, whose head takes the given labels at their word."""
    sample = slice(None, None, max(1, len(features) // PART_LABELER_IMAGES))
    labeler = copy.deepcopy(network).eval()
    labeler.set_head(*ridge_head(features[sample], Beliefs.certain(job.labels[sample], job.classes)))
    return labeler


def _embed_with_pooled_parts(job: Job, network: Network) -> tuple[Tensor, Tensor]:
    """A linear labeler, fitted to the mean of the feature map, classifies the means of five parts of it.

    Only a sample of the images keeps those means, to fit the labeler. The others' parts are labelled as they pass.
    """
    settings = job.settings

    def features_and_means(images: Tensor) -> tuple[Tensor, Tensor]:
        maps = network.maps(images)
        means = pool_parts(network.model, maps, settings.part_side / settings.image_size)
        return network.model.forward_head(maps, pre_logits=True).flatten(1), means

    job.checkpoints.depend_on(settings.part_side)
    count = len(job.images)
    shuffled = np.random.default_rng(settings.seed).permutation(count)
    sample = np.sort(shuffled[:PART_LABELER_IMAGES])
    rest = np.sort(shuffled[PART_LABELER_IMAGES:])
    sample_features, sample_means = job.scan_several(
        features_and_means, job.images, "features", shared="pooled-sample", indices=sample
    )
    weight, bias = ridge_head(sample_means[:, 0], Beliefs.certain(job.labels[sample], job.classes))

    def label_means(means: Tensor) -> Tensor:
        return torch.cat([F.linear(piece[:, 1:], weight, bias).argmax(2) for piece in means.split(256)])

    def features_and_labels(outputs: tuple[Tensor, Tensor], _: Batch) -> tuple[Tensor, Tensor]:
        return outputs[0], label_means(outputs[1])

    features = sample_features.new_empty(count, sample_features.shape[1])
    part_labels = job.labels.new_empty(count, 5)
    features[sample] = sample_features
    part_labels[sample] = label_means(sample_means)
    if len(rest):
        features[rest], part_labels[rest] = job.scan_several(
            features_and_means, job.images, "features", shared="pooled-rest", indices=rest, measure=features_and_labels
        )
    return features, part_labels
