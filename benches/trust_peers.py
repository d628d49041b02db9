"""cleanlab on stored features: five folds of logistic regression, and a last fit without what it flags."""

import warnings
from typing import NamedTuple

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

STRENGTHS = (0.002, 0.02, 0.2)
"""scikit-learn's C, on features with an average variance of 1. The first fold's likelihood chooses."""


class Findings(NamedTuple):
    quality: np.ndarray
    """[N]: low for a label that is likely wrong."""
    flagged: np.ndarray
    test_predictions: np.ndarray
    judged: np.ndarray = np.array(True)

    @classmethod
    def of_predictions(cls, test_predictions: np.ndarray) -> "Findings":
        return cls(np.zeros(0), np.zeros(0, bool), test_predictions)


def run_cleanlab(features: np.ndarray, labels: np.ndarray, test_features: np.ndarray) -> Findings:
    mean = features.mean(0)
    scale = np.sqrt(features.var(0).mean())
    features = (features - mean) / scale
    present, labels = np.unique(labels, return_inverse=True)

    def predict(strength: float, train: np.ndarray, others: np.ndarray) -> np.ndarray:
        model = LogisticRegression(C=strength, max_iter=100, tol=1e-3).fit(features[train], labels[train])
        probs = np.zeros((len(others), len(present)))
        probs[:, model.classes_] = model.predict_proba(others)
        return probs

    def likelihood(strength: float) -> float:
        train, held = folds[0]
        return np.log(predict(strength, train, features[held])[range(len(held)), labels[held]] + 1e-6).mean()

    with warnings.catch_warnings(action="ignore"):  # of tiny classes
        folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(features, labels))
        strength = max(STRENGTHS, key=likelihood)
        probs = np.empty((len(labels), len(present)))
        for train, held in folds:
            probs[held] = predict(strength, train, features[held])
        flagged = find_label_issues(labels, probs, n_jobs=1)
        test_probs = predict(strength, np.flatnonzero(~flagged), (test_features - mean) / scale)
    return Findings(get_label_quality_scores(labels, probs), flagged, present[test_probs.argmax(1)])
