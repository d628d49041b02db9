"""The second round of the fast schedule, on a backbone whose frozen features leave much to gain."""

import numpy as np
import pytest
import timm
import torch
from tracing import trace_run

import fastplm
from fastplm.methods.shared import adaptation, survey
from fastplm.models.building import create_model
from fastplm.models.network import Network
from fastplm.models.tail import Tail, front_tokens


@pytest.fixture(autouse=True)
def a_rate_for_random_weights(monkeypatch):
    monkeypatch.setattr(adaptation, "TAIL_RATE", 2e-3)
    monkeypatch.setattr(adaptation, "BATCH_NORM_RATE", 1e-2)
    monkeypatch.setattr("fastplm.models.tail.KEPT_PATCHES", 0.9)


@pytest.fixture(scope="module")
def convolutional(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("convolutional")
    timm.models.save_for_hf(timm.create_model("test_resnet"), folder, safe_serialization=True)
    return f"local-dir:{folder}"


@pytest.fixture(scope="module")
def noisy(digits):
    images, labels = digits
    return {
        "data": (images[:900], labels[:900]),
        "test": (images[1400:], labels[1400:]),
        "noise": "sym:0.2",
        "image_size": 32,
    }


@pytest.mark.parametrize("kind", ["backbone", "convolutional"])
def test_the_default_adapts_for_a_better_model_and_judges_again(tmp_path, noisy, kind, request, capsys):
    options = {"model": request.getfixturevalue(kind), "flip": False, "pad": 0, **noisy}
    adapted = fastplm.train(out=tmp_path / "adapted", **options)
    assert "s more. It is kept only if" in capsys.readouterr().err
    frozen = fastplm.train(out=tmp_path / "frozen", freeze=True, **options)
    assert adapted.metrics["adaptation"]["kept"] and "adaptation" not in frozen.metrics, adapted.metrics["adaptation"]
    assert adapted.metrics["test_accuracy"] > frozen.metrics["test_accuracy"] + 0.02
    assert not adapted.labels["p_label"].equals(frozen.labels["p_label"])


def test_an_adaptation_that_harms_is_thrown_away(tmp_path, noisy, backbone, monkeypatch):
    monkeypatch.setattr(adaptation, "TAIL_RATE", 1.0)
    monkeypatch.setattr("fastplm.methods.shared.budget.MAX_EPOCHS", 3)
    run = fastplm.train(out=tmp_path, model=backbone, epochs=2, **noisy)
    before = timm.create_model(backbone, pretrained=True).blocks[-1].mlp.fc1.weight
    assert not run.metrics["adaptation"]["kept"] and torch.equal(run.model.blocks[-1].mlp.fc1.weight, before)


@pytest.mark.parametrize("stored_share", [0.25, 0])
def test_neither_half_learns_from_the_others_labels(tmp_path, digits, backbone, monkeypatch, stored_share):
    monkeypatch.setattr(adaptation, "STORED_SHARE", stored_share)
    monkeypatch.setattr("fastplm.methods.shared.budget.MAX_EPOCHS", 2)
    taught_by = []
    monkeypatch.setattr(
        adaptation,
        "judge_among",
        lambda *given, **more: taught_by.append(given[3]) or survey.judge_among(*given, **more),
    )
    scanned = []
    scan = fastplm.job.Job.scan
    monkeypatch.setattr(
        fastplm.job.Job,
        "scan",
        lambda job, *given, **more: scanned.append((given[2:], more.get("indices"))) or scan(job, *given, **more),
    )
    images, labels = (values[:300] for values in digits)
    trace = trace_run(images, labels, labels, tmp_path, model=backbone, image_size=32, epochs=1)
    for stage, rows in zip(("first_half", "second_half"), taught_by, strict=False):
        (judged,) = [indices for title, indices in scanned if title == (f"{stage} features",)]
        trained_on = torch.cat([step.batch.indices for step in trace.steps(stage)]).tolist()
        assert set(trained_on) <= set(rows) and not set(rows) & set(judged) and len(judged) > 120


def test_a_tail_on_the_fronts_tokens_is_the_whole_network(backbone):
    network = Network(create_model(backbone, 3, 32, pretrained=True)).eval()
    images = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(Tail(network).eval()(front_tokens(network, images)), network(images))


def test_targets_follow_the_network_but_cannot_lose_a_class():
    features = torch.randn(300, 8, generator=torch.Generator().manual_seed(0))
    labels = (features[:, 0] + features[:, 1].roll(1) > 0).long()
    labels[::4] = torch.arange(75) % 2
    estimate = survey.estimate_noise(features, labels, 2)
    rows = torch.where(labels == 0)[0]

    def mean_target(lead):
        logits = torch.tensor([[lead, 0.0]]).repeat(len(rows), 1).requires_grad_()
        adaptation.following_loss(logits, estimate, rows).sum().backward()
        return (logits.softmax(1) - logits.grad)[:, 0].mean().item()

    assert np.diff([mean_target(lead) for lead in (-30, -1, 3)]).min() > 0.01 and mean_target(-30) > 0.1
