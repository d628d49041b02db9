"""Score a method's outcome. Only here are test labels and true labels read."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ..audit.verdicts import Audit, f1_score
from ..data.splits import UNKNOWN, Data, Planted, Split
from ..engine.processes import on_main
from ..engine.runtime import precision_name
from ..job import Job, Outcome, evaluation_feed
from ..loaders import Batch
from ..models.inference import Inference, Outputs
from ..out_of_sample.votes import reliabilities
from ..transition import matrix_error
from .calibration import calibrate, has_stored_features
from .familiarity import Familiarity
from .issues import Answers, find_issues
from .scores import score


class Evaluation(NamedTuple):
    audit: Audit
    metrics: dict[str, Any]
    issues: pa.Table
    familiarity: Familiarity


def evaluate(job: Job, outcome: Outcome, data: Data) -> Evaluation:
    """The model is calibrated on the way."""
    estimate = outcome.estimate
    assert estimate is not None
    transition = estimate.transition if outcome.transition is None else outcome.transition
    audit = Audit.of(estimate, job.labels, transition, data.train.first_labels)
    names = data.classes
    outcome.network.eval()
    with job.timed("evaluation"):
        metrics: dict[str, Any] = _pair_accuracy(job, outcome, data)
        calibration = calibrate(job, outcome)
        inference = Inference(outcome.network.model, job.device, precision_name(job.accelerator))
        answers = {name: _answer(job, inference, split, name) for name, split in data.beside_training().items()}
    with job.timed("issues"):
        features = _comparable_features(job, outcome, data, answers)
        issues, knows_blank = on_main(
            job.accelerator, lambda: find_issues(data, outcome, answers, features, calibration.typical)
        )

    metrics |= _scores(data, answers, issues)
    metrics["expected_accuracy"] = calibration.expected_accuracy
    if outcome.adaptation:
        metrics["adaptation"] = outcome.adaptation
    if data.planted:
        metrics |= _against_planted_noise(audit, data.train.labels, data.planted)
    if job.votes is not None and job.settings.annotator_column:
        shares = reliabilities(estimate.targets, job.votes).tolist()
        rows = zip(data.annotators, torch.bincount(job.votes.annotators).tolist(), shares, strict=True)
        metrics["annotators"] = {name: {"labels": count, "reliability": share} for name, count, share in rows}
    kinds, counts = np.unique(issues["issue"].to_pylist(), return_counts=True)
    metrics |= {
        "estimated_noise_rate": audit.noise_rate,
        "images": len(audit.suspect),
        "suspects": int(audit.suspect.sum()),
        "reviewed": int(audit.reviewed.sum()),
        "not_judged": int((~audit.judged).sum()),
        "unjudged_classes": [names[label] for label in _unjudged_classes(audit, data, outcome)],
        "confusable_classes": [[names[first], names[second]] for first, second in estimate.verdict.confusable],
        "issues": dict(zip(kinds.tolist(), counts.tolist(), strict=True)),
        "skipped": len(data.skipped),
        "classes": data.classes,
        "seconds": job.journal.seconds,
        "history": job.journal.history,
    }
    return Evaluation(audit, metrics, issues, Familiarity(calibration.typical, knows_blank))


def _unjudged_classes(audit: Audit, data: Data, outcome: Outcome) -> np.ndarray:
    assert outcome.findings
    return np.unique(data.train.labels[~audit.judged & ~outcome.findings.outliers.is_outlier.cpu().numpy()])


def _pair_accuracy(job: Job, outcome: Outcome, data: Data) -> dict[str, Any]:
    network, partner = outcome.network, outcome.partner
    if not (data.test and partner):
        return {}
    feed = evaluation_feed(data.test, job.settings)
    predicted = job.scan(lambda images: (network(images) + partner(images)).argmax(1), feed, "pair")
    return {"pair_test_accuracy": float((predicted.cpu().numpy() == data.test.labels).mean())}


def _answer(job: Job, inference: Inference, split: Split, title: str) -> Answers:
    def measure(outputs: Outputs, batch: Batch) -> tuple[Tensor, ...]:
        probs = outputs.logits.softmax(1)
        p_label = probs.gather(1, batch.labels.clamp_min(0)[:, None])[:, 0]
        return outputs.logits.argmax(1), probs.amax(1), p_label, outputs.features

    *columns, features = job.scan_several(
        inference, evaluation_feed(split, job.settings), f"{title} answers", measure=measure
    )
    predicted, confidence, p_label = (column.cpu().numpy() for column in columns)
    return Answers(predicted, confidence, p_label, features)


def _comparable_features(job: Job, outcome: Outcome, data: Data, answers: dict[str, Answers]) -> Tensor | None:
    """Of the training images and then the others, all from the pretrained backbone. They reveal crops."""
    assert outcome.findings
    if not job.settings.pretrained:
        return None
    features = [outcome.findings.features]
    if has_stored_features(job, outcome):
        features += [own.features for own in answers.values()]
    elif answers:
        network = job.network().eval()
        for name, split in data.beside_training().items():
            features.append(job.scan(network.features, evaluation_feed(split, job.settings), f"{name} features"))
    return torch.cat(features) if answers else features[0]


def _scores(data: Data, answers: dict[str, Answers], issues: pa.Table) -> dict[str, Any]:
    """An image of a class that training never saw is an error in the test data, and left out of the validation data."""
    metrics: dict[str, Any] = {}
    for name, split in (("test", data.test), ("val", data.val)):
        if split is None:
            continue
        own = answers[name]
        rows = np.flatnonzero((split.labels != UNKNOWN) | (name == "test"))
        metrics[name] = score(split.labels[rows], own.predicted[rows], own.confidence[rows], data.classes)
        metrics[f"{name}_accuracy"] = metrics[name]["accuracy"]
        listed = zip(*(issues[column].to_pylist() for column in ("path", "split", "issue")), strict=True)
        leaked = {path for path, own_split, issue in listed if (own_split, issue) == (name, "leak")}
        fresh = [row for row in rows.tolist() if split.paths[row] not in leaked]
        if leaked and fresh:
            metrics[f"{name}_accuracy_without_leaks"] = float((own.predicted == split.labels)[fresh].mean())
    return metrics


def _against_planted_noise(audit: Audit, labels: np.ndarray, planted: Planted) -> dict[str, float]:
    wrong = planted.true_labels != labels
    return {
        "planted_noise_rate": float(wrong.mean()),
        "suspect_f1": f1_score(audit.suspect, wrong),
        "transition_error": matrix_error(audit.transition, planted.transition),
    }
