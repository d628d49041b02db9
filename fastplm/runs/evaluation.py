"""Score a method's outcome. Only here are test labels and true labels read."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from ..audit.verdicts import Audit, f1_score
from ..data.splits import UNKNOWN, Data, Planted, Split
from ..job import Job, Outcome, evaluation_feed
from ..transition import matrix_error


def evaluate(job: Job, outcome: Outcome, data: Data) -> tuple[Audit, dict[str, Any]]:
    """The verdict on each training label, and the content of metrics.json."""
    estimate = outcome.estimate
    assert estimate is not None
    transition = estimate.transition if outcome.transition is None else outcome.transition
    audit = Audit.of(estimate.verdict, job.labels, transition)
    names = data.classes
    outcome.network.eval()
    with job.timed("evaluation"):
        metrics: dict[str, Any] = _accuracies(job, outcome, data)
    if data.planted:
        metrics |= _against_planted_noise(audit, data.train.labels, data.planted)
    metrics |= {
        "estimated_noise_rate": audit.noise_rate,
        "images": len(audit.suspect),
        "suspects": int(audit.suspect.sum()),
        "not_judged": int((~audit.judged).sum()),
        "unjudged_classes": [names[label] for label in np.unique(data.train.labels[~audit.judged])],
        "confusable_classes": [[names[first], names[second]] for first, second in estimate.verdict.confusable],
        "skipped": len(data.skipped),
        "classes": data.classes,
        "seconds": job.journal.seconds,
        "history": job.journal.history,
    }
    return audit, metrics


def _accuracies(job: Job, outcome: Outcome, data: Data) -> dict[str, float]:
    """An image of a class that training never saw is an error in the test data, and left out of the validation data."""
    network = outcome.network
    partner = outcome.partner
    accuracies = {}
    if data.test:
        accuracies["test_accuracy"] = _is_right(job, network, data.test, "test").mean()
    if data.val:
        accuracies["val_accuracy"] = _is_right(job, network, data.val, "val")[data.val.labels != UNKNOWN].mean()
    if data.test and partner:
        together = _is_right(job, lambda images: network(images) + partner(images), data.test, "pair")
        accuracies["pair_test_accuracy"] = together.mean()
    return {name: float(value) for name, value in accuracies.items()}


def _is_right(job: Job, classify: Callable[[Tensor], Tensor], split: Split, title: str) -> np.ndarray:
    feed = evaluation_feed(split, job.settings)
    return job.scan(classify, feed, title, measure=lambda logits, batch: logits.argmax(1) == batch.labels).cpu().numpy()


def _against_planted_noise(audit: Audit, labels: np.ndarray, planted: Planted) -> dict[str, float]:
    wrong = planted.true_labels != labels
    return {
        "planted_noise_rate": float(wrong.mean()),
        "suspect_f1": f1_score(audit.suspect, wrong),
        "transition_error": matrix_error(audit.transition, planted.transition),
    }
