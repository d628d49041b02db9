"""PLM (Zhao et al., CVPR 2024): loss correction that must also explain the labels of crops."""

from ..job import Job, Outcome
from . import shortcuts, t_revision, volminnet
from .estimates import anchor_transition
from .part_stages import find_parts, train_u_network
from .stages import LabelTerm, train_corrected


def train(job: Job) -> Outcome:
    return shortcuts.fit_corrected(job, with_parts=True) if job.settings.schedule == "fast" else with_anchors(job)


def with_anchors(job: Job) -> Outcome:
    parts = find_parts(job)
    return train_corrected(job, anchor_transition(job), parts)


def with_dual_t(job: Job) -> Outcome:
    parts = find_parts(job)
    return train_corrected(job, anchor_transition(job, dual=True), parts)


def with_volminnet(job: Job) -> Outcome:
    parts, transition = find_parts(job), job.given_transition
    return train_corrected(job, volminnet.fit(job, "volminnet")[1] if transition is None else transition, parts)


def with_revision(job: Job) -> Outcome:
    """As the supplement prints it, the label's term is both reweighted and corrected."""
    parts = find_parts(job)
    return t_revision.train(job, parts, also_correct=job.settings.variant != "reweighted-ce")


def forward(job: Job) -> Outcome:
    """The paper's PLM_Forward: part labels serve only to improve the noisy posterior that T is read from."""
    noisy_network, _ = train_u_network(job)
    return train_corrected(job, anchor_transition(job, noisy_network), LabelTerm())
