import copy

import torch

import fastplm
from fastplm.methods.shared import features, survey
from fastplm.methods.shared.part_stages import BeforeThaw, Parts
from fastplm.methods.stages import Together
from fastplm.models.building import create_model
from fastplm.models.network import Network


def test_one_pass_before_the_thaw_equals_two():
    network = Network(create_model("resnet10t", 3, 32, pretrained=False)).train()
    u_network = copy.deepcopy(network)
    u_network.model.reset_classifier(9)
    images = torch.randn(4, 3, 32, 32)
    parts = Parts(u_network, None, None)
    torch.testing.assert_close(BeforeThaw(network, parts)(images), Together(network, parts)(images))


def test_parts_labelled_as_they_pass_keep_their_images(tmp_path, digits, backbone, monkeypatch):
    found, embed = [], survey.embed_with_parts
    monkeypatch.setattr(survey, "embed_with_parts", lambda *a, **k: found.append(embed(*a, **k)) or found[-1])
    for sample in (500, 460):
        monkeypatch.setattr(features, "PART_LABELER_IMAGES", sample)
        fastplm.train(
            (digits[0][:500], digits[1][:500]),
            tmp_path / str(sample),
            model=backbone,
            image_size=32,
            epochs=1,
            freeze=True,
        )
    torch.testing.assert_close(found[0][0], found[1][0])
    assert (found[0][1] == found[1][1]).float().mean() > 0.6
