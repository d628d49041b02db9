"""Noise models against worked values."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import tensor

from fastplm.data import noise
from fastplm.transition import from_counts


def test_noise_worked_values():
    assert noise.symmetric(3, 0.2)[0].tolist() == pytest.approx([0.8, 0.1, 0.1])
    assert noise.pair(3, 0.45)[2].tolist() == pytest.approx([0.45, 0, 0.55])
    rows = noise.instance_rows(np.array([[99, 0, math.log(3)]]), 0, np.array([0.3]))
    assert rows[0].tolist() == pytest.approx([0.7, 0.075, 0.225])


def corrupt(text, classes=4, count=20_000, seed=0):
    rng = np.random.default_rng(0)
    labels, pixels = rng.integers(0, classes, count), rng.integers(0, 256, (count, 2, 2, 3), np.uint8)
    return labels, noise.corrupt(labels, classes, text, seed, pixels.__getitem__)


@pytest.mark.parametrize(
    ("text", "rate"), [("sym:0.5", 0.5), ("pair:0.45", 0.45), ("idn:0.1", 0.1288), ("idn-class:0.2", 0.2055)]
)
def test_labels_are_drawn_from_the_stated_matrix(text, rate):
    true_labels, noisy = corrupt(text)
    assert noisy.rate == pytest.approx(rate, abs=0.01)
    counted = from_counts(tensor(true_labels), tensor(noisy.labels), 4)
    np.testing.assert_allclose(counted, noisy.transition, atol=0.025)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(["sym", "pair", "idn"]), st.integers(2, 12), st.sampled_from([0, 0.01, 0.3, 0.99]))
def test_noise_is_seeded_and_rows_sum_to_one(kind, classes, rate):
    true_labels, noisy = corrupt(f"{kind}:{rate}", classes, 50)
    np.testing.assert_allclose(noisy.transition.sum(1), 1)
    assert noisy.labels.tolist() == corrupt(f"{kind}:{rate}", classes, 50)[1].labels.tolist()
    assert rate > 0 or noisy.labels.tolist() == true_labels.tolist()
