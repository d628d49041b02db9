"""Learn from the training data alone how good the model is, how sure it may be, and what is familiar to it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..audit.outliers import Typical, describe_typical
from ..job import Job, Outcome

SAMPLE = 768
STORED_SAMPLE = 4096  # images, where their features are at hand
SAMPLE_PER_CLASS = 2
MIN_HELD_OUT = 50
MIN_TRUSTED = 200
MAX_GAIN = 16
BISECTIONS = 20


class Calibration(NamedTuple):
    expected_accuracy: float
    typical: Typical


def has_stored_features(job: Job, outcome: Outcome) -> bool:
    """Whether the survey's features are the final model's too."""
    return job.settings.on_features and not (outcome.adaptation or {}).get("kept")


def calibrate(job: Job, outcome: Outcome) -> Calibration:
    """Scale the model's last layer, so that its mean confidence is its accuracy. No prediction changes."""
    findings = outcome.findings
    estimate = outcome.estimate
    assert findings and estimate
    network = outcome.network
    is_stored = has_stored_features(job, outcome)
    held = np.zeros(0, int) if job.trusted or len(findings.held_indices) < MIN_HELD_OUT else findings.held_indices
    size = max(STORED_SAMPLE if is_stored else SAMPLE, SAMPLE_PER_CLASS * job.classes)
    belongs = np.flatnonzero(~findings.outliers.is_outlier.cpu().numpy())
    shuffled = np.random.default_rng(0).permutation(belongs)
    rows = shuffled[np.argsort(~np.isin(shuffled, held), kind="stable")][:size]
    features = findings.features[rows] if is_stored else job.scan(network.features, job.images, indices=rows)

    with torch.no_grad():
        scored = rows[np.isin(rows, held)] if len(held) else rows
        logits = network.classify(features[: len(scored)])
        expected = _agreement(outcome, scored, logits.argmax(1))
        if not len(held):  # the model has seen these labels, so it is at best as good as the estimate, which has not
            expected = min(expected, _agreement(outcome, belongs, estimate.probs.best()[belongs]))
        accuracy = expected
        if job.trusted and len(job.held_indices) >= MIN_TRUSTED:
            trusted = job.held_indices[:: len(job.held_indices) // size + 1]
            logits = job.scan(network, job.held_images, indices=trusted)
            accuracy = (logits.argmax(1) == job.held_images.labels[trusted]).float().mean().item()
        gain = _gain_for(logits, min(accuracy, 1 - 0.5 / (len(logits) + 1)))
        network.set_head(*(gain * values for values in network.linear_head()))
    return Calibration(expected, describe_typical(features, torch.tensor(findings.twins[rows], device=job.device)))


def _agreement(outcome: Outcome, rows: np.ndarray, predicted: Tensor) -> float:
    """The chance that these are the images' true classes."""
    assert outcome.estimate
    targets = outcome.estimate.targets
    return (targets.chances[rows] * (targets.likeliest[rows] == predicted[:, None])).sum(1).mean().item()


def _gain_for(logits: Tensor, confidence: float) -> float:
    low, high = 1 / MAX_GAIN, float(MAX_GAIN)
    for _ in range(BISECTIONS):
        gain = (low * high) ** 0.5
        if (gain * logits).softmax(1).amax(1).mean() < confidence:
            low = gain
        else:
            high = gain
    return gain
