import numpy as np
import pytest
import torch
from tracing import trace_run

import fastplm


def shares_of_labels(steps):
    counts = torch.bincount(torch.cat([step.batch.labels for step in steps]))
    return (counts / counts.sum()).tolist()


def run_balanced(tmp_path, digits, sizes, **options):
    rows = np.concatenate([np.flatnonzero(digits[1] == digit)[:size] for digit, size in enumerate(sizes)])
    images, labels = digits[0][rows], digits[1][rows]
    return trace_run(images, labels, labels, tmp_path, model="lenet5", balanced=True, batch_size=8, **options)


def test_a_class_of_one_image_does_not_shrink_the_epoch(tmp_path, digits):
    steps = run_balanced(tmp_path, digits, [100, 100, 100, 1], method="ce", epochs=1).steps()
    assert len(steps) * 8 == 4 * 90 and shares_of_labels(steps) == pytest.approx([0.25] * 4, abs=0.01)


def test_dividemix_draws_from_balanced_classes_and_expects_them(tmp_path, digits, monkeypatch):
    monkeypatch.setattr("fastplm.methods.dividemix.clean_chances", torch.ones_like)
    trace = run_balanced(tmp_path, digits, [160, 40], method="dividemix", epochs=2)
    assert shares_of_labels(trace.steps()) == pytest.approx([0.5, 0.5], abs=0.02)
    assert trace.stages["classifier"].module.prior.tolist() == [0.5, 0.5]


@pytest.mark.parametrize("seed", range(3))
def test_dividemix_keeps_the_smaller_class_of_clean_data(tmp_path, digits, seed):
    rows = np.concatenate([np.flatnonzero(digits[1] == digit)[:size] for digit, size in [(0, 165), (1, 55)]])
    images, labels = digits[0][rows], digits[1][rows]
    run = fastplm.train(
        (images, labels), tmp_path, model="lenet5", method="dividemix", epochs=10, seed=seed, flip=False
    )
    assert run.evaluate((images, labels))["per_class"]["1"]["recall"] > 0.85 and run.metrics["suspects"] <= 4
