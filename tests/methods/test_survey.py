"""The list of wrong labels, through whole runs."""

import numpy as np
import pytest
import torch
from PIL import Image
from tracing import trace_run

import fastplm
from fastplm import InputError
from fastplm.methods.shared import survey

OPTIONS = {"model": "lenet5", "flip": False, "epochs": 6, "batch_size": 16}


@pytest.fixture
def noisy(digits):
    images, true_labels = (values[digits[1] < 3][:150] for values in digits)
    labels = true_labels.copy()
    labels[::5] = (labels[::5] + 1 + np.arange(30) % 2) % 3
    return images, labels, true_labels


def in_order(run, column):
    return np.array(run.labels[column])[np.argsort(np.array(run.labels["path"], dtype=int))]


def assert_no_group_is_parted(trace, groups):
    job = trace.job
    assert len(job.held_indices) and not set(groups[job.held_indices]) & set(groups[job.train_indices])
    assert len(set(zip(groups, trace.outcome.estimate.folds.tolist(), strict=True))) == len(set(groups))


@pytest.mark.parametrize("pretrained", [False, True])
def test_every_method_and_schedule_gives_the_same_list(tmp_path, noisy, backbone, pretrained):
    options = OPTIONS | {"epochs": 2} | ({"model": backbone, "image_size": 32, "crop_ratio": 1} if pretrained else {})
    forms = [{}, {"method": "ce"}, {"method": "co-teaching"}, {"method": "plc", "schedule": "paper"}]
    runs = [fastplm.train(noisy[:2], tmp_path / str(n), pad=0, **options, **form) for n, form in enumerate(forms)]
    assert runs[0].metrics["suspects"] > 5
    for run in runs[1:]:
        np.testing.assert_allclose(in_order(run, "p_label"), in_order(runs[0], "p_label"), atol=0.02)


def test_no_network_judges_an_image_that_it_trained_on(tmp_path, noisy, monkeypatch):
    seen = []
    estimate = survey.estimate_noise
    monkeypatch.setattr(
        survey, "estimate_noise", lambda *given, **more: seen.append(given[0]) or estimate(*given, **more)
    )
    trace = trace_run(*noisy, tmp_path, **OPTIONS)
    from_second_network, from_first_network = seen[0].chunk(2, 1)
    for stage, features in {"first_half": from_first_network, "second_half": from_second_network}.items():
        trained_on = torch.cat([step.batch.indices for step in trace.steps(stage)])
        assert features.any(1).sum() > 60 and not features[trained_on].any()


def test_a_classifier_that_has_collapsed_accuses_nobody_more(tmp_path, noisy):
    images, labels, true_labels = noisy
    options = OPTIONS | {"method": "ce", "schedule": "paper", "weight_decay": 20}
    run = fastplm.train((images, labels), tmp_path, **options)
    assert len(set(run.predict(images)["predicted"].to_pylist())) == 1
    assert (in_order(run, "suspect") != (labels != true_labels)).mean() < 0.1


@pytest.mark.parametrize("pretrained", [False, True])
def test_copies_neither_empty_the_list_nor_cross_a_split(tmp_path, noisy, backbone, pretrained):
    images, labels, true_labels = (np.concatenate([values, values]) for values in noisy)
    if not pretrained:
        images[150:] = images[150:, :, ::-1]
    options = OPTIONS | ({"model": backbone, "image_size": 32, "freeze": False, "epochs": 1} if pretrained else {})
    trace = trace_run(images, labels, true_labels, tmp_path, **options)
    assert_no_group_is_parted(trace, np.arange(300) % 150)
    assert (in_order(fastplm.load(tmp_path), "suspect") != (labels != true_labels)).mean() < 0.1


def test_the_group_column_keeps_a_patients_images_together(tmp_path, noisy):
    images, labels, _ = noisy
    groups = np.arange(150) // 2
    rows = ["file,Patient ID,label"]
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
        rows.append(f"{number}.png,p{groups[number]},{label}")
    (tmp_path / "t.csv").write_text("\n".join(rows))
    (tmp_path / "test.csv").write_text("file,label\n0.png,1")
    options = {**OPTIONS, "method": "ce", "test": tmp_path / "test.csv"}
    trace = trace_run(tmp_path / "t.csv", None, labels, tmp_path / "run", group_column="patient id", **options)
    assert_no_group_is_parted(trace, groups)
    with pytest.raises(InputError, match="has no column 'ward'"):
        fastplm.train(tmp_path / "t.csv", tmp_path / "other", group_column="ward", **options)
    with pytest.raises(InputError, match="--group-column needs the training data as a table"):
        fastplm.train((images, labels), tmp_path / "other", group_column="patient", **options)


def test_a_misspelt_class_is_suspect_and_a_rare_one_says_that_it_was_not_judged(tmp_path, digits, backbone):
    images, labels = digits
    rows = np.concatenate([np.flatnonzero(labels == digit)[:count] for digit, count in [(0, 80), (1, 80), (4, 2)]])
    names = ["zreo"] * 4 + ["zero"] * 76 + ["one"] * 80 + ["negative"] * 2
    images = images[rows]
    images[-2:] = 255 - images[-2:]  # so that random weights see how they differ
    run = fastplm.train((images, names), tmp_path, model=backbone, image_size=32, epochs=1)
    assert list(in_order(run, "predicted")[:4]).count("zero") >= 3
    assert list(in_order(run, "status")[-2:]) == ["not judged"] * 2 and not in_order(run, "suspect")[4:].any()
    assert "negative" in run.metrics["unjudged_classes"]
    for text in (run.summary(), (tmp_path / "report.html").read_text()):
        assert "could not be judged, because their class has too few images or was not learned: negative" in text


def test_classes_that_the_backbone_cannot_tell_apart_are_named(tmp_path, digits, backbone):
    images, labels = (values[digits[1] < 2][:240] for values in digits)
    names = np.where(labels == 0, "zero", np.where(np.arange(240) % 2, "left", "<right>"))
    run = fastplm.train((images, names), tmp_path, model=backbone, image_size=32, epochs=1)
    assert run.metrics["confusable_classes"] == [["<right>", "left"]] and run.metrics["suspects"] <= 2
    assert "cannot tell these classes apart: <right> and left" in run.summary() and "may be higher" in run.summary()
    assert "cannot tell these classes apart: &lt;right&gt; and left" in (tmp_path / "report.html").read_text()
