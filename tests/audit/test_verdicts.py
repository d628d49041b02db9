from types import SimpleNamespace

import torch

from fastplm.audit.verdicts import Audit, Verdict, confusable_pairs
from fastplm.out_of_sample.beliefs import Beliefs


def test_a_label_that_was_not_judged_says_so_and_is_no_noise():
    labels = torch.tensor([0, 1, 2])
    verdict = Verdict(torch.tensor([0, 0, 2]), torch.tensor([1, 0.2, 0.5]), torch.tensor([True, True, False]), [])
    estimate = SimpleNamespace(verdict=verdict, targets=Beliefs.certain(verdict.predicted, 3))
    audit = Audit.of(estimate, labels, torch.eye(3), None)
    table = audit.table(list("abc"), labels.numpy(), list("xyz")).to_pydict()
    assert (table["path"], table["suspect"]) == (list("bca"), [1, 0, 0])
    assert table["status"] == ["judged", "not judged", "judged"] and round(audit.noise_rate, 6) == 0.4


def test_confusable_pairs_come_worst_first():
    true_classes = torch.arange(4).repeat_interleave(20)
    votes = true_classes.clone()
    votes[:5], votes[20:22], votes[60:69] = 1, 2, 2
    assert confusable_pairs(true_classes, votes, torch.ones(4, dtype=torch.bool)) == [(2, 3), (0, 1)]
