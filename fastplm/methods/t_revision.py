"""T-Revision (Xia et al., NeurIPS 2019): importance reweighting, and then a learned change to T."""

from ..job import Job, Outcome
from ..models.network import Network
from .shared.estimates import anchor_transition
from .shared.revision import reweight_and_revise
from .stages import LabelTerm, train_labeler

PUBLISHED_EPOCHS = 200  # of the revision


def fit(job: Job, labeler: Network, term: LabelTerm, also_correct: bool = False) -> Outcome:
    transition = anchor_transition(job, labeler)
    network, slack = reweight_and_revise(job, labeler, transition, term, PUBLISHED_EPOCHS, also_correct)
    return Outcome(network, slack(transition), labeler=labeler, part_labels=term.part_labels)


def train(job: Job) -> Outcome:
    return fit(job, train_labeler(job), LabelTerm())
