import numpy as np
import pytest

import fastplm


@pytest.fixture
def three_digits(digits):
    return tuple(values[digits[1] < 3][:200] for values in digits)


def test_an_unseen_class_is_left_out_of_val_and_wrong_in_test(tmp_path, three_digits, quick):
    images, labels = three_digits
    half_unseen = (np.concatenate([images[:30]] * 2), [*labels[:30], *["unseen"] * 30])
    metrics = fastplm.train(three_digits, tmp_path, val=half_unseen, test=half_unseen, method="ce", **quick).metrics
    assert metrics["val_accuracy"] == 2 * metrics["test_accuracy"] > 0.6


@pytest.mark.parametrize("options", [{"method": "dividemix"}, {"method": "nested", "variant": "co-teaching"}])
def test_two_heads_on_a_frozen_backbone_are_scored_as_a_pair(tmp_path, three_digits, backbone, options):
    options = {"model": backbone, "image_size": 32, "epochs": 10, "batch_size": 32, "lr": 0.03, **options}
    run = fastplm.train(three_digits, tmp_path, test=three_digits, **options)
    assert run.config["freeze"] and run.metrics["pair_test_accuracy"] > 0.6
