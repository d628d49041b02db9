import pytest
from torch import tensor

from fastplm.audit.verdicts import audit_labels, judge
from fastplm.transition import true_class_posterior

T = tensor([[0.8, 0.2], [0.3, 0.7]])


def test_a_label_is_judged_by_bayes_rule():
    labels, probs = tensor([1] * 6 + [0]), tensor([[0.9, 0.1]] + [[0.6, 0.4]] * 5 + [[0.01, 0.99]])
    audit = audit_labels(judge(true_class_posterior(probs, T.T[labels]), labels), T, labels, 2)
    assert audit.p_label.tolist() == pytest.approx([0.07 / 0.25] + [0.28 / 0.40] * 5 + [1])
    assert audit.suspect.tolist() == [True] + [False] * 6
