"""PLM (Zhao et al., CVPR 2024): loss correction that must also explain the labels of five crops."""

import copy

from torch import Tensor, nn

from ..job import Job, Outcome
from ..loaders import Batch
from ..loaders.errors import InputError
from ..losses import joint_loss, noisy_log_probs
from ..network import Network
from ..optimizers import published_plan
from . import shortcuts
from .stages import anchor_transition, held_out_score, make_part_labels, train_plainly

MAX_PAPER_CLASSES = 500


class WithU(nn.Module):
    """images -> a network's logits [B, C] and a U network's logits [B, C * C]."""

    def __init__(self, network: Network, u_network: Network) -> None:
        super().__init__()
        self.network, self.u_network = network, u_network

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.network(images), self.u_network(images)


class BeforeThaw(WithU):
    """While only U's last layer learns, the two backbones are equal, and one pass serves both."""

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.network.maps(images)
        return self.network.model.forward_head(maps), self.u_network.model.forward_head(maps)


def as_u(u_logits: Tensor, classes: int) -> Tensor:
    return u_logits.view(-1, classes, classes).sigmoid()


def epochs_before_thaw(epochs: int) -> int:
    return 11 if epochs == 50 else epochs // 5  # the authors' code thaws after epoch 10, counted from 0


def train_u_network(job: Job, labeler: Network, part_labels: Tensor, held_part_labels: Tensor) -> Network:
    def loss(outputs: tuple[Tensor, Tensor], batch: Batch, parts: Tensor = part_labels) -> Tensor:
        return joint_loss(outputs[0].log_softmax(1), as_u(outputs[1], job.classes), batch.labels, parts[batch.indices])

    noisy, u_network = copy.deepcopy(labeler), copy.deepcopy(labeler)
    u_network.model.reset_classifier(job.classes**2)
    both = WithU(noisy, u_network).to(job.accelerator.device)
    head = list(u_network.head.parameters())
    rest = [weight for weight in both.parameters() if weight.requires_grad and all(weight is not own for own in head)]
    # Two groups, because fused SGD wants all of a group's momenta to start at the same step.
    plan, thaw = published_plan(job.settings, head, rest), epochs_before_thaw(job.settings.epochs)

    nn.ParameterList(rest).requires_grad_(False)
    job.fit("u_network", BeforeThaw(noisy, u_network), loss, plan._replace(epochs=range(thaw)))
    for own, shared in zip(u_network.buffers(), noisy.buffers(), strict=True):
        own.copy_(shared)  # batch-norm statistics, which move even before the thaw
    nn.ParameterList(rest).requires_grad_(True)

    def score() -> float:
        return -job.held_out_mean(both, lambda outputs, batch: loss(outputs, batch, held_part_labels))

    job.fit("u_network", both, loss, plan._replace(epochs=plan.epochs[thaw:]), score)
    u_network.frozen = True
    return u_network.requires_grad_(False).eval()


def paper(job: Job) -> Outcome:
    if job.classes > MAX_PAPER_CLASSES:
        raise InputError(
            f"The published U network would need {job.classes**2:,} outputs for {job.classes:,} classes; "
            f"its limit is {MAX_PAPER_CLASSES} classes. Use --schedule fast."
        )
    labeler = train_plainly(job, "labeler")
    part_labels = make_part_labels(job, labeler, job.crops)
    held_part_labels = make_part_labels(job, labeler, job.held_crops) if job.trusted else part_labels
    with job.timed("u_network"):
        u_network = train_u_network(job, labeler, part_labels, held_part_labels)
    transition = anchor_transition(job, labeler)
    del labeler

    def loss(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        log_q, u = noisy_log_probs(outputs[0], transition), as_u(outputs[1], job.classes)
        return joint_loss(log_q, u, batch.labels, part_labels[batch.indices])

    with job.timed("classifier"):
        network = job.network()
        plan = published_plan(job.settings, network.parameters())
        job.fit("classifier", WithU(network, u_network), loss, plan, held_out_score(job, network, transition))
    return Outcome(network, transition, part_labels=part_labels)


def fast(job: Job) -> Outcome:
    return shortcuts.fit_corrected(job, with_parts=True)
