import copy
import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import fastplm
from fastplm import InputError
from fastplm.models import inference


@pytest.fixture(scope="module")
def timm_run(tmp_path_factory, digits, backbone):
    folder = tmp_path_factory.mktemp("timm")
    return fastplm.train((digits[0][:300], digits[1][:300]), folder, model=backbone, image_size=24, crop_ratio=0.77)


def test_predictions_give_the_test_accuracy(small_run):
    table = small_run.predict(Path(small_run.config["data"], "test")).to_pydict()
    right = [path.split("/")[0] == name for path, name in zip(table["path"], table["predicted"], strict=True)]
    assert np.mean(right) == small_run.metrics["test_accuracy"] > 0.9


def test_every_kind_of_input_gives_the_same_answer(small_run, tmp_path):
    file = Path(small_run.config["data"], "test", "=1+1", "3.png")
    (tmp_path / "list.csv").write_text(f"file\n{file}\n")
    image = Image.open(file)
    inputs = (file, [str(file)], image, np.asarray(image)[None], tmp_path / "list.csv", {"path": [file]})
    answers = [small_run.predict(images).select(["predicted", "confidence"]).to_pylist() for images in inputs]
    assert answers[0][0]["predicted"] == "=1+1" and all(answer == answers[0] for answer in answers)


def test_an_unreadable_image_keeps_its_row(small_run):
    good = Path(small_run.config["data"], "test", "=1+1", "3.png")
    assert small_run.predict(["gone.png", good])["predicted"].to_pylist() == [None, "=1+1"]
    with pytest.raises(InputError, match=r"gone\.png: file not found"):
        small_run.predict(["gone.png"])


def test_the_model_opens_in_plain_timm_with_its_preprocessing(timm_run, digits):
    model = timm.create_model(f"local-dir:{timm_run.folder}/model", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = [Image.fromarray(pixels).convert("RGB").resize((50, 37)) for pixels in digits[0][-8:]]
    best = model(torch.stack([transform(image) for image in images])).softmax(1).max(1)
    ours = timm_run.predict(images).to_pydict()
    assert ours["predicted"] == [model.pretrained_cfg["label_names"][index] for index in best.indices]
    assert ours["confidence"] == pytest.approx(best.values.tolist(), abs=1e-3)


@pytest.mark.parametrize("name", ["small_run", "timm_run"])
def test_onnx_matches_torch(request, name, tmp_path):
    import onnxruntime

    run = request.getfixturevalue(name)
    run.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    images = torch.randn(5, *json.loads(metadata["preprocessing"])["input_size"])
    np.testing.assert_allclose(session.run(None, {"images": images.numpy()})[0], run.model(images).detach(), atol=1e-2)
    assert json.loads(metadata["classes"]) == run.classes
    assert [file.name for file in tmp_path.iterdir()] == ["model.onnx"]


def test_other_accounts_can_read_the_weights(small_run):
    assert len({file.stat().st_mode for file in (small_run.folder / "model").iterdir()}) == 1


def test_deep_images_are_predicted_on_the_training_sets_scale(tmp_path, quick):
    levels = np.repeat([1000, 3000], 30)
    images = (levels[:, None, None] + np.random.default_rng(0).integers(0, 900, (60, 8, 8))).astype(np.uint16)
    run = fastplm.train((images, levels), tmp_path, **{**quick, "epochs": 10})
    assert [run.predict(images[row])["predicted"][0].as_py() for row in (0, -1)] == ["1000", "3000"]


def test_close_calls_in_16_bits_go_as_in_float32(timm_run, monkeypatch):
    noise = torch.randn(301, 3, 24, 24, generator=torch.Generator().manual_seed(0))
    images = noise[0] + 0.002 * noise[1:]
    model = copy.deepcopy(timm_run.model).requires_grad_(False)
    best = model(images).mean(0).topk(2)
    model.get_classifier().bias[best.indices[1]] += best.values[0] - best.values[1]  # now every image is a close call
    exact = model(images).argmax(1)
    quick = inference.Inference(model, torch.device("cpu"), "bf16")
    assert (quick(images).logits.argmax(1) != exact).sum() <= 2
    monkeypatch.setattr(inference, "CLOSE_CALL", 0)
    assert (quick(images).logits.argmax(1) != exact).sum() > 10


def test_top_k_probabilities_and_embeddings_agree(timm_run, digits):
    images = digits[0][:5]
    probs = timm_run.probabilities(images)
    table = timm_run.predict(images, top_k=2).to_pydict()
    assert table["predicted_2"] == [timm_run.classes[label] for label in probs.argsort(1)[:, -2]]
    assert table["confidence_2"] == pytest.approx(np.sort(probs)[:, -2])
    from_features = timm_run.model.get_classifier()(torch.tensor(timm_run.embed(images))).softmax(1)
    np.testing.assert_allclose(from_features.detach(), probs, atol=1e-4)
