import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import fastplm
from fastplm.loaders import RandomParts
from fastplm.models.activation_maps import activation_map, hottest, label_emphasized
from fastplm.models.building import create_model
from fastplm.models.network import Network


def test_a_pooled_head_gives_the_plain_class_activation_map():
    torch.manual_seed(0)
    network, images = Network(create_model("resnet10t", 3, 96, False)).eval(), torch.randn(2, 3, 96, 96)
    heat, predicted = activation_map(network, images, torch.tensor([2, 0]))
    plain = torch.einsum("bdhw,bd->bhw", network.maps(images), network.linear_head()[0][[2, 0]]) / 9
    torch.testing.assert_close(heat, F.interpolate(plain[:, None], 96, mode="bilinear")[:, 0])
    assert torch.equal(predicted, network(images).argmax(1))


@pytest.mark.parametrize("model", ["test_vit", "test_convnext", "swin_tiny_patch4_window7_224"])
def test_other_backbones_give_a_map_too(model):
    network = Network(create_model(model, 3, 64, False), frozen=True).eval()
    heat, _ = activation_map(network, torch.randn(2, 3, 64, 64))
    assert heat.shape == (2, 64, 64) and heat.std((1, 2)).min() > 0


def test_emphasized_views_hide_the_hottest_pixels_and_then_the_rest():
    assert hottest(torch.tensor([[[1.0, 4], [3, 2]]]), 2).flatten().tolist() == [False, True, True, False]
    network, seen = Network(create_model("lenet5", 3, 28, False)).eval(), []
    network.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    images = torch.rand(2, 1, 28, 28) + 1
    assert label_emphasized(network, images, 50).shape == (2, 2)
    assert torch.equal(seen[0] + seen[1], images) and seen[1].count_nonzero((1, 2, 3)).tolist() == [50, 50]


def test_random_parts_cover_the_evaluation_view_and_stay_inside_it():
    corners = RandomParts(28, 22).boxes(200, 32, np.random.default_rng(0)).corners
    assert corners.shape == (200, 5, 2) and np.unique(corners).tolist() == list(range(2, 9))


def test_the_figure(small_run, tmp_path):
    small_run.draw_maps(tmp_path / "maps.png")
    assert np.ptp(np.asarray(Image.open(tmp_path / "maps.png").convert("RGB")), axis=2).max() > 100  # it has colour
    assert "Labeler, on a crop" in (small_run.folder / "report.html").read_text()


def test_a_method_without_a_labeler_says_so(tmp_path, digits, quick):
    run = fastplm.train((digits[0][:50], digits[1][:50]), tmp_path, method="ce", **quick)
    assert "Final model, on a crop" in (run.folder / "report.html").read_text()
