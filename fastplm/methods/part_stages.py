"""PLM's stages 2 and 3: the part labels, and the network for U."""

import copy
from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn

from ..activation_maps import label_emphasized
from ..feed import Feed, ImageFeed
from ..job import Job
from ..loaders import Batch, FiveCrop, RandomParts
from ..losses import part_loss
from ..network import Network
from ..parts import label_parts
from ..u_table import UTable
from .stages import LabelTerm, Together, labeler


class Parts(LabelTerm):
    """The joint loss, (-log q[y] + BCE(q U, m)) / 2, with a network for U."""

    def __init__(self, network: Network, part_labels: Tensor, table: UTable | None) -> None:
        """The network has C * C outputs; or with a `table`, C offsets to it."""
        super().__init__()
        self.network, self.part_labels, self.table, self.weight = network, part_labels, table, 1.0

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def combine(self, label_loss: Tensor, log_q: Tensor, outputs: Tensor, batch: Batch) -> Tensor:
        return (label_loss + self.weight * self.explain(log_q.exp(), outputs, self.part_labels[batch.indices])) / 2

    def explain(self, q: Tensor, outputs: Tensor, part_labels: Tensor) -> Tensor:
        if self.table is not None:
            return self.table.loss(outputs, q, part_labels)
        return part_loss(q, outputs.unflatten(1, (q.shape[1], -1)).sigmoid(), part_labels)


class BeforeThaw(nn.Module):
    """While only U's last layer learns, the two backbones are equal, and one pass serves both."""

    def __init__(self, network: Network, parts: Parts) -> None:
        super().__init__()
        self.network, self.parts = network, parts

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.network.maps(images)
        return self.network.model.forward_head(maps), self.parts.network.model.forward_head(maps)


def epochs_before_thaw(epochs: int) -> int:
    return 11 if epochs == 50 else epochs // 5  # the authors' code thaws after epoch 10, counted from 0


def make_part_labels(job: Job, network: Network, images: Feed) -> Tensor:
    """[N, 5], or [N, 2] for emphasized crops."""
    settings = job.settings
    assert isinstance(images, ImageFeed)
    size, part = settings.image_size, settings.part_side
    label: Callable[[Tensor], Tensor]
    if settings.crops == "emphasized":
        label = lambda batch: label_emphasized(network, batch, part**2)  # noqa: E731
    else:
        images = ImageFeed(images.loader, {"uniform": FiveCrop, "random": RandomParts}[settings.crops](size, part))
        label = lambda crops: label_parts(network, crops)  # noqa: E731
    job.checkpoints.depend_on(settings.crops, part)
    with job.timed("part_labels"):
        return job.scan(label, images, "part labels", shared="part-labels")


def find_parts(job: Job) -> Parts:
    return train_u_network(job)[1]


def train_u_network(job: Job) -> tuple[Network, Parts]:
    """The noisy-posterior network, and the joint loss with its U frozen."""
    start, settings = labeler(job), job.settings
    if job.part_labels is None:
        job.part_labels = make_part_labels(job, start, job.images)
    held_part_labels: Tensor | None = job.part_labels
    if job.trusted:
        held_part_labels = make_part_labels(job, start, job.held_images) if not settings.on_features else None

    noisy, u_network = copy.deepcopy(start), copy.deepcopy(start)
    table = UTable(job.labels, job.part_labels, job.classes) if settings.u_form == "factored" else None
    u_network.reset_head(job.classes**2 if table is None else job.classes, zero=table is not None)
    parts = Parts(u_network, job.part_labels, table)
    both = Together(noisy, parts)
    head = [*u_network.head.parameters(), *(table.parameters() if table else ())]
    rest = [weight for weight in both.parameters() if weight.requires_grad and all(weight is not own for own in head)]
    frozen_epochs, thawed_epochs = job.plan(head, rest).split(epochs_before_thaw(settings.epochs))

    def loss(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        return parts.loss(outputs[0].log_softmax(1), outputs[1], batch)

    def held_out_loss(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        log_q = outputs[0].log_softmax(1)
        label_loss = F.nll_loss(log_q, batch.labels, reduction="none")
        if held_part_labels is None:  # stored features of trusted images have no parts
            return label_loss
        return (label_loss + parts.explain(log_q.exp(), outputs[1], held_part_labels[batch.indices])) / 2

    job.checkpoints.depend_on(settings.u_form)
    with job.timed("u_network"):
        nn.ParameterList(rest).requires_grad_(False)
        job.fit("u_network", BeforeThaw(noisy, parts), loss, frozen_epochs, shared="u-head")
        for own, shared in zip(u_network.buffers(), noisy.buffers(), strict=True):
            own.copy_(shared)  # batch-norm statistics, which move even before the thaw
        nn.ParameterList(rest).requires_grad_(True)
        job.fit("u_network", both, loss, thawed_epochs, lambda: -job.held_out_mean(both, held_out_loss), shared="u")
    u_network.fix()
    parts.weight = settings.part_weight
    return noisy, parts.requires_grad_(False)
