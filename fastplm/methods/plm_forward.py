"""PLM_Forward (Zhao et al., CVPR 2024): part labels serve only to improve the noisy posterior that T is read from."""

from ..job import Job, Outcome
from .shared.estimates import anchor_transition
from .shared.part_stages import train_u_network
from .stages import LabelTerm, train_corrected, train_labeler


def train(job: Job) -> Outcome:
    labeler = train_labeler(job)
    noisy_network, parts = train_u_network(job, labeler)
    transition = anchor_transition(job, noisy_network)
    return train_corrected(job, transition, LabelTerm(), labeler)._replace(part_labels=parts.part_labels)
