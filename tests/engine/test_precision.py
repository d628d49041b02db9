"""Every other test runs in float32. These choose their precision."""

import pytest
import torch

import fastplm
from fastplm import InputError
from fastplm.engine.runtime import fastest_precision
from fastplm.methods import METHODS
from fastplm.models.network import Network

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
needs_bf16 = pytest.mark.skipif(fastest_precision(DEVICE) != "bf16", reason="this hardware would only emulate bf16")
pytestmark = pytest.mark.usefixtures("any_precision")


@pytest.fixture
def computed_in(monkeypatch):
    """The types of the feature maps that backbones give in training."""
    types = set()
    maps = Network.maps

    def record(network, images):
        result = maps(network, images)
        if network.training:
            types.add(result.dtype)
        return result

    monkeypatch.setattr(Network, "maps", record)
    return types


@pytest.mark.parametrize(("has_bf16", "expected"), [(True, "bf16"), (False, "fp32")])
def test_auto_follows_the_processor(monkeypatch, has_bf16, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    assert fastest_precision(torch.device("cpu")) == expected


@pytest.mark.skipif(DEVICE.type != "cpu", reason="needs a machine without a GPU")
def test_fp16_is_refused_on_a_cpu(tmp_path, digits, quick):
    with pytest.raises(InputError, match="fp16 needs a GPU"):
        fastplm.train(digits, tmp_path, precision="fp16", **quick)


def test_the_launchers_precision_is_what_runs(tmp_path, digits, quick, monkeypatch, computed_in):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    run = fastplm.train((digits[0][:40], digits[1][:40]), tmp_path, method="ce", **quick)
    assert run.config["precision"] == "bf16" and computed_in == {torch.bfloat16}


@needs_bf16
@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_nearly_float32s_first_steps_in_bf16(tmp_path, digits, computed_in, method):
    data = tuple(values[digits[1] < 3][:40] for values in digits)
    options = {"method": method, "model": "lenet5", "schedule": "paper", "epochs": 1, "batch_size": 18}
    mixed = fastplm.train(data, tmp_path / "auto", **options)
    assert mixed.config["precision"] == "bf16" and computed_in == {torch.bfloat16}
    exact = fastplm.train(data, tmp_path / "fp32", precision="fp32", **options)
    first_losses = [run.metrics["history"][0]["loss"] for run in (mixed, exact)]
    assert first_losses[0] == pytest.approx(first_losses[1], rel=0.02)


@needs_bf16
def test_plm_learns_through_noise_in_bf16(tmp_path, digits):
    images, labels = digits
    options = {"model": "lenet5", "flip": False, "epochs": 12, "noise": "sym:0.3"}
    run = fastplm.train((images[:1400], labels[:1400]), tmp_path, test=(images[1400:], labels[1400:]), **options)
    assert run.config["precision"] == "bf16" and run.metrics["test_accuracy"] > 0.85
