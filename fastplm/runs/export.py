"""Export a run's model to ONNX, and check it against torch."""

import json
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError
from .outputs import MARK, check_marked

PACKAGES = ("onnx", "onnxruntime", "onnxscript")
TOLERANCE = 1e-3  # of the largest logit


def export_onnx(model: Any, path: Path, classes: list[str]) -> float:
    """Input `images`: normalised float32 [batch, C, H, W]. Output `logits`. The metadata says how to preprocess."""
    if not all(map(find_spec, PACKAGES)):
        raise InputError(f"Export needs more packages: pip install {' '.join(PACKAGES)}")
    check_marked(path)
    import onnxruntime

    card = model.pretrained_cfg
    images = torch.randn(3, *card["input_size"], generator=torch.Generator().manual_seed(0))
    program = torch.onnx.export(
        model,
        (images[:2],),
        input_names=["images"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )
    assert program is not None
    preprocessing = {key: card[key] for key in ("input_size", "crop_mode", "crop_pct", "interpolation", "mean", "std")}
    program.model.metadata_props.update(classes=json.dumps(classes), preprocessing=json.dumps(preprocessing))
    program.model.doc_string = MARK
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch, torch.no_grad():
        program.save(Path(scratch, path.name))
        # Another batch size than the traced one also proves that the batch axis is free.
        (logits,) = onnxruntime.InferenceSession(Path(scratch, path.name)).run(None, {"images": images.numpy()})
        expected = model(images)
        difference = (torch.from_numpy(logits) - expected).abs().max().item()
        if not difference <= TOLERANCE * max(1, expected.abs().max().item()):
            raise InputError(f"The ONNX model's logits differ from torch's by {difference:.3g}, so it was not saved.")
        for file in Path(scratch).iterdir():  # a model over 2 GB has its weights in a second file
            file.replace(path.parent / file.name)
    return difference
