"""Plain cross-entropy: the baseline that takes every label at its word."""

from ..job import Job, Outcome
from .shared.fast_schedule import NONE_HELD, fit_head
from .shared.survey import survey, train_beside_survey
from .stages import cross_entropy, train_plainly


def train(job: Job) -> Outcome:
    return Outcome(train_plainly(job, "classifier"))


def shortcut(job: Job) -> Outcome:
    """On a frozen backbone, the same head as the fast schedule of `plm` trains."""
    if not job.settings.freeze:
        return train_beside_survey(job, train)
    found = survey(job, with_parts=False)
    found.network.clear_head()
    fit_head(found.prepare(job), found.network, found.features, cross_entropy)
    return Outcome(found.network, estimate=found.estimate, findings=found.findings(NONE_HELD))
