import copy

import pytest
import torch

import fastplm
from fastplm.loaders import Batch
from fastplm.methods.shared import fast_schedule, features, survey
from fastplm.methods.shared.part_stages import BeforeThaw, Parts
from fastplm.methods.stages import Together
from fastplm.models.building import create_model
from fastplm.models.network import Network


@pytest.fixture(scope="module")
def splits(digits):
    images, labels = digits
    return {"data": (images[:1400], labels[:1400]), "test": (images[1400:], labels[1400:])}


def test_fine_tuning_first_pulls_up_a_class_that_the_head_has_lost(tmp_path, digits, backbone, monkeypatch):
    def measure_pull(job, network, loss, transition):
        indices = torch.where(job.labels == 0)[0]
        for job.position.epoch in range(2):
            job.position.steps = 100
            logits = torch.tensor([[-30.0, 0, 0]]).repeat(len(indices), 1).requires_grad_()
            loss(logits, Batch(None, job.labels[indices], indices)).sum().backward()
            pulls.append(-logits.grad[:, 0].mean().item())

    pulls, data = [], tuple(values[digits[1] < 3] for values in digits)
    monkeypatch.setattr(fast_schedule, "fit_network", measure_pull)
    fastplm.train(data, tmp_path, model=backbone, image_size=32, freeze=False, epochs=2, noise="sym:0.2")
    assert pulls[0] > 0.5 and pulls[1] == pytest.approx(0, abs=1e-6)  # the forward loss alone has none


def test_one_pass_before_the_thaw_equals_two():
    network = Network(create_model("resnet10t", 3, 32, pretrained=False)).train()
    u_network = copy.deepcopy(network)
    u_network.model.reset_classifier(9)
    images = torch.randn(4, 3, 32, 32)
    parts = Parts(u_network, None, None)
    torch.testing.assert_close(BeforeThaw(network, parts)(images), Together(network, parts)(images))


def test_parts_labelled_as_they_pass_keep_their_images(tmp_path, splits, backbone, monkeypatch):
    found, embed = [], survey.embed_with_parts
    monkeypatch.setattr(survey, "embed_with_parts", lambda *a, **k: found.append(embed(*a, **k)) or found[-1])
    for sample in (1400, 1300):
        monkeypatch.setattr(features, "PART_LABELER_IMAGES", sample)
        fastplm.train(splits["data"], tmp_path / str(sample), model=backbone, image_size=32, epochs=1, precision="fp32")
    torch.testing.assert_close(found[0][0], found[1][0])
    assert (found[0][1] == found[1][1]).float().mean() > 0.6
