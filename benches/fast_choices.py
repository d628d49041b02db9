"""What each part of the fast schedule costs or gains: one change at a time, in CPU seconds and accuracy.

python benches/fast_choices.py mnist DIR --noise pair:0.45
python benches/fast_choices.py clothing1m DIR --model resnet18.tv_in1k --image-size 64
"""

import argparse
import tempfile
import time
from importlib import import_module
from typing import Any

from fastplm.console import console

CHOICES: dict[str, dict[str, Any]] = {
    "The fast schedule": {},
    "No part labels (`forward`)": {"method": "forward"},
    "No correction (`ce`)": {"method": "ce"},
}
PRETRAINED_CHOICES: dict[str, dict[str, Any]] = {"Heads only (`--freeze`)": {"freeze": True}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", choices=["mnist", "clothing1m"])
    parser.add_argument("data")
    for flag, kind in {"--noise": str, "--model": str, "--image-size": int, "--seed": int}.items():
        parser.add_argument(flag, type=kind, default=argparse.SUPPRESS)
    given = vars(parser.parse_args())
    dataset = given.pop("dataset")
    data = given.pop("data")
    recipe = import_module(f"fastplm.recipes.{dataset}").RECIPE
    console.quiet = True
    print("| Choice | CPU seconds | Accuracy |\n|---|--:|--:|")
    for name, options in (CHOICES if dataset == "mnist" else CHOICES | PRETRAINED_CHOICES).items():
        with tempfile.TemporaryDirectory() as scratch:
            start = time.process_time()
            run = recipe.train(data, f"{scratch}/run", schedule="fast", cache_dir=scratch, **given, **options)
        print(f"| {name} | {time.process_time() - start:.0f} | {100 * run.metrics['test_accuracy']:.2f} |", flush=True)


if __name__ == "__main__":
    main()
