"""timm models that do not end in one plain head. `benches/families.py` tries one of every family."""

import pytest
import timm
import torch

import fastplm
from fastplm import InputError
from fastplm.models.building import create_model, describe
from fastplm.models.single_head import as_timm_model


@pytest.mark.parametrize(
    ("name", "size"),
    [("deit_tiny_distilled_patch16_224", 32), ("repvit_m0_9", 32), ("crossvit_9_240", 240), ("volo_d1_224", 64)],
)
def test_the_saved_heads_together_give_the_trained_heads_logits(name, size):
    model = create_model(name, 3, size, pretrained=False)
    torch.nn.init.normal_(model.get_classifier().weight)
    torch.nn.init.normal_(model.get_classifier().bias)
    images = torch.randn(2, 3, size, size)
    with torch.no_grad():
        expected = model(images)
        torch.testing.assert_close(as_timm_model(model)(images), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("name", "size"), [("deit_tiny_distilled_patch16_224", 32), ("fastvit_t8", 128)])
def test_such_a_model_trains_and_predicts(tmp_path, digits, name, size):
    data = (digits[0][:8], [0, 1] * 4)
    run = fastplm.train(data, tmp_path, model=name, pretrained=False, image_size=size, epochs=1, method="ce")
    assert run.probabilities(data[0]).sum(1) == pytest.approx(1, abs=1e-4)


def test_an_unsuitable_model_is_refused_before_packing(tmp_path, digits):
    with pytest.raises(InputError, match="--image-size 8"):
        fastplm.train(digits, tmp_path / "run", model="lenet5", image_size=8, cache_dir=tmp_path / "cache")
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("name", ["xception", "vit_base_patch32_224_in21k"])
def test_a_deprecated_name_has_the_normalisation_of_its_model(name):
    card = timm.get_pretrained_cfg(timm.models.get_deprecated_models()[name])
    assert describe(name).mean == card.mean == (0.5, 0.5, 0.5)
