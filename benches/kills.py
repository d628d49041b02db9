"""Kill runs at random moments, give the same command again, and compare the results with an unbroken run's.

    python benches/kills.py --kills 50

It trains on the bundled digits, on the CPU, with every installed loader and with one and two processes. A run is hit
again and again until it finishes. The exit status is 1 if any run fails, or differs by one byte.
"""

import argparse
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import cycle
from pathlib import Path

import psutil

from fastplm.demo import write_digits
from fastplm.loaders.backends import is_installed
from fastplm.loaders.choices import LOADERS

JOBS = [
    (1, "--method plm --schedule paper --epochs 15"),
    (1, "--method plm --schedule fast --epochs 30"),
    (1, "--method selfie --schedule paper --epochs 12"),
    (2, "--method plc --schedule paper --epochs 20"),
    (1, "--method plm-dividemix --schedule paper --epochs 8"),
    (1, "--method plm-r --schedule fast --epochs 10"),
    (2, "--method plm --schedule paper --epochs 8 --accumulate 2"),
    (1, "--method ctrr --schedule fast --epochs 10"),
]
COMMON = "--model lenet5 --no-flip --batch-size 32 --lr 0.005 --checkpoint-seconds 0.2"
COMPARED = ("model/model.safetensors", "labels.csv", "transition.csv", "maps.safetensors")
KILLS_PER_RUN = 5
EARLY_SHARE = 0.15


def start(processes: int, options: str, data: Path, place: Path) -> subprocess.Popen[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = f"-m torch.distributed.run --nproc-per-node {processes} --master-addr 127.0.0.1 --master-port {port}"
    command = f"{launcher if processes > 1 else ''} -m fastplm train {options} {COMMON}".split()
    return subprocess.Popen(
        [sys.executable, *command, data, "--out", place / "run", "--cache-dir", place / "packs"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
    )


def wait_for_training(process: subprocess.Popen[str]) -> None:
    assert process.stderr
    next((line for line in process.stderr if line.startswith("Model ")), None)


def finish(process: subprocess.Popen[str]) -> None:
    errors = process.communicate(timeout=600)[1]
    if process.returncode:
        raise SystemExit(f"A run failed:\n{errors}")


def hit(process: subprocess.Popen[str], processes: int, rng: random.Random) -> str:
    """Signal the command. With several processes, SIGKILL goes to one worker, and the job has to end by itself."""
    number = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
    parent = psutil.Process(process.pid)
    workers = parent.children() if processes > 1 and number == signal.SIGKILL else []
    rng.choice(workers or [parent]).send_signal(number)
    process.communicate(timeout=120)
    return number.name


def last_stage(run: Path) -> str:
    saved = sorted((run / "checkpoints").glob("*.pt"))
    return saved[-1].stem.split("-")[1] if saved else "none yet"


def results(run: Path) -> list[object]:
    scores = [record.get("score") for record in json.loads((run / "metrics.json").read_text())["history"]]
    return [scores, *((run / name).read_bytes() for name in COMPARED)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # in a background job, the runs would ignore it
    rng = random.Random(args.seed)
    signals = Counter[str]()
    stages = Counter[str]()
    changed = 0
    print("| Options | Loader | Processes | Kills | Identical |\n|---|---|--:|--:|---|")
    with tempfile.TemporaryDirectory() as scratch:
        write_digits(data := Path(scratch, "digits"))
        for number, ((processes, job), loader) in enumerate(zip(cycle(JOBS), cycle(filter(is_installed, LOADERS)))):
            if signals.total() >= args.kills:
                break
            options = f"{job} --loader {loader}"
            whole = Path(scratch, f"{number}a")
            broken = Path(scratch, f"{number}b")
            began = time.perf_counter()
            process = start(processes, options, data, whole)
            wait_for_training(process)
            start_up = time.perf_counter() - began
            finish(process)
            training = time.perf_counter() - began - start_up
            before = signals.total()
            while True:
                process = start(processes, options, data, broken)
                early = rng.random() < EARLY_SHARE
                if not early:
                    wait_for_training(process)
                spared = signals.total() >= min(args.kills, before + 2 * KILLS_PER_RUN)
                try:
                    process.wait(
                        600 if spared else rng.uniform(0.5, 1) * start_up if early else rng.uniform(0, training / 2)
                    )
                    break
                except subprocess.TimeoutExpired:
                    over = (broken / "run" / "metrics.json").exists()
                    name = hit(process, processes, rng)
                    if not over:  # a run that has already finished is too easy a target
                        signals[name] += 1
                        stages[last_stage(broken / "run")] += 1
            finish(process)
            same = results(whole / "run") == results(broken / "run")
            changed += not same
            print(
                f"| `{job}` | {loader} | {processes} | {signals.total() - before} | {'yes' if same else 'NO'} |",
                flush=True,
            )
    print(f"\n{signals.total()} kills: {dict(signals)}\nLast checkpoint at the kill: {dict(stages)}")
    print(f"Changed runs: {changed}")
    sys.exit(changed > 0)


if __name__ == "__main__":
    main()
