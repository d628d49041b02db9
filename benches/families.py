"""Does any timm name work? The smallest model of each family trains for a step, is saved, and predicts.

    python benches/families.py [FAMILY ...]

Each runs in a process of its own, with random weights. "Alike" means that `run.probabilities` equals plain timm's on
the saved folder, and that the saved model gives what the trained one gave, and also runs in bf16.
 A family with no model below --max-weights
is listed and not tried.
"""

import argparse
import multiprocessing
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import timm
import torch
from PIL import Image

import fastplm
from fastplm import training
from fastplm.console import console
from fastplm.errors import first_line
from fastplm.models.inference import Inference
from fastplm.models.single_head import with_single_head

SIZE_WORDS = (
    "atto",
    "zepto",
    "femto",
    "pico",
    "nano",
    "xxs",
    "xxt",
    "xs",
    "ti",
    "tiny",
    "_t",
    "050",
    "b0",
    "small",
    "_s",
)
CANDIDATES = 3
SMALL_SIDE = 64


def smallest(family: str) -> tuple[str, int]:
    """Of the few whose names sound smallest."""

    def sounds(name: str) -> tuple[int, float]:
        word = next((rank for rank, word in enumerate(SIZE_WORDS) if word in name), len(SIZE_WORDS))
        return word, float(next(iter(re.findall(r"\d+", name)), 0))

    sizes = {}
    for name in sorted(timm.list_models(module=family, exclude_filters="test_*"), key=sounds)[:CANDIDATES]:
        with torch.device("meta"):
            sizes[name] = sum(weight.numel() for weight in timm.create_model(name).parameters())
    return min(sizes.items(), key=lambda entry: entry[1])


def train_and_compare(name: str, size: int | None, scratch: Path) -> str:
    pictures = [
        Image.fromarray(pixels) for pixels in np.random.default_rng(0).integers(0, 256, (4, 40, 40, 3), np.uint8)
    ]
    trained = {}
    compute_maps = training.compute_maps

    def remember(job: Any, outcome: Any, *rest: Any) -> Any:
        trained["images"] = next(job.images.batches(np.arange(2), 2)).images
        trained["probs"] = outcome.network(trained["images"]).softmax(1).detach()
        return compute_maps(job, outcome, *rest)

    options = {"pretrained": False, "epochs": 1, "precision": "fp32", "lr": 1e-5, "cache_dir": scratch / "cache"}
    with patch.object(training, "compute_maps", remember):
        run = fastplm.train((pictures, [0, 1, 0, 1]), scratch / "run", model=name, image_size=size, **options)
    model = timm.create_model(f"local-dir:{run.folder}/model", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        served = model(torch.stack([transform(picture) for picture in pictures[:2]])).softmax(1).numpy()
        is_kept = torch.allclose(model(trained["images"]).softmax(1), trained["probs"], atol=0.01)
    Inference(with_single_head(model, trained["images"][:1]), torch.device("cpu"), "bf16")(trained["images"])
    return "alike" if is_kept and np.allclose(run.probabilities(pictures[:2]), served, atol=0.01) else "DIFFERENT"


def try_family(family: str, max_weights: float, results: Any) -> None:
    console.quiet = True
    name, weights = smallest(family)
    outcome = f"not tried: {weights / 1e6:,.0f} million weights"
    for size in (SMALL_SIDE, None) if weights <= max_weights else ():  # None is the model's own size
        with tempfile.TemporaryDirectory() as scratch:
            try:
                outcome = train_and_compare(name, size, Path(scratch))
                break
            except fastplm.InputError as error:
                outcome = f"{'FAILED' if Path(scratch, 'cache').exists() else 'refused'}: {error}"
            except Exception as error:
                outcome = f"FAILED: {type(error).__name__}: {first_line(error)}"
                break
    results.put((name, outcome))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--max-weights", type=float, default=1e8)
    args = parser.parse_args()
    families = args.families or [name for name in timm.list_modules() if name != "small_networks"]
    context = multiprocessing.get_context("fork")
    outcomes: Counter[str] = Counter()
    for family in families:
        results = context.SimpleQueue()
        process = context.Process(target=try_family, args=(family, args.max_weights, results))
        process.start()
        process.join()
        name, outcome = ("", f"FAILED: exit status {process.exitcode}") if results.empty() else results.get()
        outcomes[outcome.partition(":")[0]] += 1
        print(f"| {family} | {name} | {outcome} |", flush=True)
    print(dict(outcomes))


if __name__ == "__main__":
    main()
