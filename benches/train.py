"""Whole-process time and accuracy of the plain-PyTorch reference beside our two schedules.

    python benches/train.py mnist DIR --noise pair:0.45
    python benches/train.py clothing1m DIR --model resnet18.tv_in1k --image-size 64

Other options go to all three. Each of our runs starts with empty pack and compiler caches. Results are
kept under --results, so a repeated command runs only what is missing. Give it the machine to itself.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent


def run(*arguments: object, env: dict[str, str] | None = None) -> tuple[str, float]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE, env=env)
    return done.stdout.decode().splitlines()[-1], time.perf_counter() - start


def reference(dataset: str, data: Path, options: list[str]) -> dict[str, Any]:
    command = [HERE / "reference.py", dataset, data, *options]
    workers = json.loads(run(*command)[0])["workers"]
    result, wall = run(*command, "--workers", workers)
    return {**json.loads(result), "wall": wall, "workers": workers}


def ours(dataset: str, data: Path, options: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        env = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": f"{scratch}/inductor"}
        folders = ["--data", data, "--out", f"{scratch}/run", "--cache-dir", f"{scratch}/packs"]
        _, wall = run(HERE.parent / "recipes" / f"{dataset}.py", *folders, *options, env=env)
        return {**json.loads(Path(scratch, "run", "metrics.json").read_text()), "wall": wall}


def print_table(results: dict[str, list[dict[str, Any]]]) -> None:
    print("| Run | Seconds | Speed-up | Accuracy (seeds) | Seconds by stage |\n|---|---|---|---|---|")
    timed = {name: [result for result in runs if "wall" in result] for name, runs in results.items()}
    wall = {name: statistics.median(result["wall"] for result in runs) for name, runs in timed.items() if runs}
    for name, runs in results.items():
        scores = [100 * result["test_accuracy"] for result in runs]
        accuracy = f"{statistics.mean(scores):.2f} ({', '.join(f'{score:.2f}' for score in scores)})"
        seconds = ratio = by_stage = ""
        if name in wall:
            seconds = f"{wall[name]:.1f}"
            ratio = f"{wall['reference'] / wall[name]:.1f}x" if "reference" in wall else ""
            by_stage = ", ".join(
                f"{stage} {statistics.median(result['seconds'][stage] for result in timed[name]):.1f}"
                for stage in timed[name][0]["seconds"]
            )
        print(f"| {name} | {seconds} | {ratio} | {accuracy} | {by_stage} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", choices=["mnist", "clothing1m"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", nargs="+", default=["reference", "paper", "fast"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="ours; the reference runs once")
    parser.add_argument("--results", type=Path, default=Path("runs/bench-train"))
    parser.add_argument("--untimed", action="store_true", help="the machine is busy: keep new runs' accuracy only")
    args, options = parser.parse_known_args()
    folder = args.results / re.sub(r"[^\w.]+", "-", " ".join([args.dataset, *options]))
    folder.mkdir(parents=True, exist_ok=True)
    results: dict[str, list[dict[str, Any]]] = {}
    for name in args.runs:
        for seed in [0] if name == "reference" else args.seeds:
            saved = folder / f"{name}-{seed}.json"
            if not saved.exists():
                if name == "reference":
                    result = reference(args.dataset, args.data, options)
                else:
                    result = ours(args.dataset, args.data, [*options, "--schedule", name, "--seed", str(seed)])
                saved.write_text(json.dumps({"test_accuracy": result["test_accuracy"]} if args.untimed else result))
            results.setdefault(name, []).append(json.loads(saved.read_text()))
    print_table(results)


if __name__ == "__main__":
    main()
