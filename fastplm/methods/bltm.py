"""BLTM (Yang et al., ICML 2022): a network, trained on confidently classified images, predicts each image's T."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor

from ..job import Job, Outcome
from ..loaders import Batch
from ..losses import noisy_log_probs
from ..models.network import Network
from ..transition import count_pairs
from .shared.revision import Slack
from .stages import LabelTerm, Together, held_out_score, train_labeler, training_probs

NOISE_BOUND = 0.3  # the most noise that any one image is taken to have, as published
LEAST_SHARE = 0.1  # of each class, which is distilled however unsure it is
LEAST_IMAGES = 10
PUBLISHED_EPOCHS = 20  # of the slack


def distil(probs: Tensor) -> Tensor:
    """A mask [N] of the images whose likeliest class no noise within the bound could have caused.

    Heavier noise leaves a class with none, so each also keeps its most confident tenth.
    """
    confidence, inferred = probs.max(1)
    kept = confidence > (1 + NOISE_BOUND) / 2
    for label in inferred.unique():
        members = (inferred == label).nonzero()[:, 0]
        count = min(len(members), max(LEAST_IMAGES, int(LEAST_SHARE * len(members))))
        kept[members[confidence[members].topk(count).indices]] = True
    return kept


def train_transition_network(job: Job, labeler: Network) -> Network:
    classes = job.classes
    network = copy.deepcopy(labeler)
    with job.timed("transition"):
        probs = training_probs(job, network, "distilling")
        inferred = torch.zeros_like(job.labels)
        kept = job.train_indices[distil(probs).cpu().numpy()]
        inferred[job.train_indices] = probs.argmax(1)
        # It starts at the counted T: a row is trained only by its class's images, and they may be few.
        counts = count_pairs(inferred[kept], job.labels[kept], classes) + torch.eye(classes, device=job.device)
        network.reset_head(classes**2, zero=True)
        network.linear_head()[1].copy_(F.normalize(counts + 1 / classes, p=1).log().flatten())

        def loss(logits: Tensor, batch: Batch) -> Tensor:
            rows = logits.unflatten(1, (classes, classes)).take_along_dim(inferred[batch.indices, None, None], 1)
            return F.cross_entropy(rows[:, 0], batch.labels, reduction="none")

        job.fit("transition", network, loss, job.plan(network.parameters()), subset=lambda: kept)
    return network.fix()


def fit(job: Job, labeler: Network, term: LabelTerm, revised: bool = False) -> Outcome:
    """If `revised`, one learned change is added to every T(x)."""
    transition_network = train_transition_network(job, labeler)
    network = job.network()
    slack = Slack(job.classes)

    def transition(outputs: tuple[Tensor, ...], _: Batch) -> Tensor:
        matrices = outputs[1].unflatten(1, (job.classes, job.classes)).softmax(2)
        return slack(matrices) if revised else matrices

    def loss(outputs: tuple[Tensor, ...], batch: Batch) -> Tensor:
        return term.loss(noisy_log_probs(outputs[0], transition(outputs, batch)), outputs[2], batch)

    plan = job.plan(network.parameters())
    if revised:
        plan = plan.plus(slack.optimizer(job, PUBLISHED_EPOCHS))
    both = Together(network, transition_network)
    score = held_out_score(job, both, transition)
    job.fit("classifier", Together(*both, term), loss, plan, score, extras=[slack] if revised else [])
    return Outcome(network, labeler=labeler, part_labels=term.part_labels)


def train(job: Job) -> Outcome:
    return fit(job, train_labeler(job), LabelTerm(), revised=True)
