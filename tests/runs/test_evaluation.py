import numpy as np
import pytest
from tracing import trace_run

import fastplm
from fastplm.runs.scores import score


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


def test_evaluate_gives_the_runs_own_test_figures(small_run):
    scores = small_run.evaluate(small_run.config["data"])
    stored = small_run.metrics["test"]
    assert scores.pop("calibration_error") == pytest.approx(stored["calibration_error"], abs=2e-4)
    assert scores.items() <= stored.items() and scores["images"] == np.sum(scores["confusion"]) == 60
    assert abs(small_run.metrics["expected_accuracy"] - scores["accuracy"]) < 0.1
    assert "007" in small_run.summary() and "<img" not in small_run._repr_html_()


def test_a_class_without_recall_shows():
    scores = score(np.array([0] * 9 + [1]), np.zeros(10, int), np.full(10, 0.95), ["a", "b"])
    assert scores["per_class"]["b"] == {"images": 1, "recall": 0, "precision": None, "mistaken_for": "a"}
    assert (scores["balanced_accuracy"], scores["calibration_error"]) == (0.5, 0.05)
    assert scores["interval"] == pytest.approx([0.596, 0.982], abs=1e-3)


def test_a_model_that_is_unsure_of_right_answers_is_calibrated(tmp_path, digits):
    images, labels = (values[digits[1] < 4] for values in digits)
    options = {"model": "lenet5", "flip": False, "epochs": 8, "batch_size": 32, "noise": "sym:0.4", "method": "ce"}
    run = fastplm.train((images[:560], labels[:560]), tmp_path, test=(images[560:], labels[560:]), **options)
    assert run.metrics["test"]["calibration_error"] < 0.1  # cross-entropy alone would say 60%


def test_leaks_conflicts_and_suspect_test_labels_are_listed(small_run, tmp_path, three_digits):
    issues = {(row["path"], row["split"], row["issue"], row["other"]) for row in small_run.issues.to_pylist()}
    assert {
        ("007/0.png", "test", "leak", "007/leak.png"),
        ("007/-copy.png", "train", "conflict", "=1+1/0.png"),
    } <= issues
    assert "test_accuracy_without_leaks" in small_run.metrics

    images, labels = three_digits
    test_labels = np.concatenate([(labels[160:163] + 1) % 3, labels[163:]])
    options = {"model": "lenet5", "flip": False, "epochs": 10, "batch_size": 16}
    run = fastplm.train((images[:160], labels[:160]), tmp_path, test=(images[160:], test_labels), **options)
    suspects = {row["path"] for row in run.issues.to_pylist() if row["issue"] == "test label"}
    assert len(suspects & {"0", "1", "2"}) >= 2 and len(suspects) <= 4


def test_foreign_images_are_left_out_and_unfamiliar(tmp_path, three_digits, backbone):
    images, labels = three_digits
    images[:6] = np.random.default_rng(0).integers(200, 256, (6, 8, 8))
    labels[:6] = np.arange(6) % 3
    trace = trace_run(images, labels, labels, tmp_path, model=backbone, image_size=32, freeze=True, epochs=3)
    run = fastplm.load(tmp_path)
    outliers = [int(row["path"]) for row in run.issues.to_pylist() if row["issue"] == "outlier"]
    trained_on = {index for step in trace.steps() for index in step.batch.indices.tolist()}
    assert len(set(outliers) & set(range(6))) >= 4 and not trained_on & set(outliers)
    assert all(row["p_label"] <= 0.5 for row in run.labels.to_pylist() if int(row["path"]) in outliers)
    unfamiliar = run.predict([np.zeros((8, 8), np.uint8), *images])["unfamiliar"].to_numpy()
    assert unfamiliar[0] and unfamiliar[1:7].sum() >= 4 and unfamiliar[7:].mean() < 0.1
