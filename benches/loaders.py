"""Our loaders beside their peers, on the same work and cores: a table, and a plot.

    python benches/loaders.py --data DIR

Training work: squeeze to a square, crop at random, mirror, normalise to float32, on the device. Five-crop work:
the centre crop, five parts of 0.8 of its side, each resized back, normalised. The 224-pixel rows read DIR's JPEG
files. The 32-pixel rows read copies of them at that size, repeated to --small-count files.

Each row is a process of its own, so that its time to first batch and its memory are its own too.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from loader_contenders import CONTENDERS, Work
from PIL import Image

BASELINE = "ImageFolder"
REPEATS = 3


def stage_files(data: Path, scratch: Path, size: int, count: int) -> Path:
    """Class folders that every peer can read."""
    sources = sorted(path for path in data.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not sources:
        sys.exit(f"No JPEG files in {data}")
    folder = scratch / f"files-{size}"
    for number in range(count if size == 32 else len(sources)):
        target = folder / str(number % 10) / f"{number}.jpg"
        target.parent.mkdir(parents=True, exist_ok=True)
        if size != 32:
            target.symlink_to(sources[number].resolve())
        elif number < len(sources):
            Image.open(sources[number]).convert("RGB").resize((32, 32)).save(target, quality=95)
        else:
            original = number % len(sources)
            target.write_bytes((folder / str(original % 10) / f"{original}.jpg").read_bytes())
    return folder


def measure(name: str, work: Work, seconds: float) -> dict[str, float]:
    """Runs in the row's own process."""
    kind, *arguments = CONTENDERS[name]
    contender = kind(work, *arguments)
    start = time.perf_counter()
    contender.pack()
    packed = time.perf_counter()
    batches = contender.forever()
    images = next(batches)
    work.check(images)
    first = time.perf_counter()
    rates = []
    for _ in range(REPEATS + 1):  # the first repeat warms up, and empties what was prefetched
        count = 0
        began = time.perf_counter()
        while time.perf_counter() - began < seconds:
            count += len(next(batches))
        work.wait_for_device()
        rates.append(count / (time.perf_counter() - began))
    return {"rate": statistics.median(rates[1:]), "first": first - packed, "packing": packed - start}


def run_row(name: str, work: Work, seconds: float) -> dict[str, Any] | None:
    job = json.dumps([name, seconds, vars(work)], default=str)
    with tempfile.TemporaryFile("w+") as log:
        child = psutil.Popen([sys.executable, __file__, "--row", job], stdout=subprocess.PIPE, stderr=log, text=True)
        peak = 0
        while child.poll() is None:
            peak = max(peak, private_memory(child))
            time.sleep(0.5)
        result = child.stdout.read().splitlines()[-1:]
        if not (result and result[0].startswith("{")):  # not the exit status: FFCV may abort as it exits
            log.seek(0)
            print(f"{name} did not run: {log.read().strip().splitlines()[-1:]}", file=sys.stderr)
            return None
    return {**json.loads(result[0]), "memory": peak, "name": name}


def private_memory(process: psutil.Process) -> int:
    """Bytes outside the file cache. Pages that forked workers share with their parent count once for each."""
    try:
        infos = [member.memory_info() for member in [process, *process.children(recursive=True)]]
    except psutil.Error:
        return 0
    return sum(info.rss - info.shared for info in infos)


def print_table(groups: dict[str, list[dict[str, Any]]]) -> None:
    print(f"| Work | Loader | Images/s | x {BASELINE} | First batch, s | Packing, s | Pays back in, epochs | Peak MB |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for title, rows in groups.items():
        base = next(row["rate"] for row in rows if row["name"] == BASELINE)
        for row in rows:
            saved = row["count"] * (1 / base - 1 / row["rate"])
            packing = f"{row['packing']:.1f} | {row['packing'] / saved:.1f}" if row["packing"] > 0.01 < saved else " | "
            print(
                f"| {title} | {row['name']} | {row['rate']:,.0f} | {row['rate'] / base:.1f} | {row['first']:.2f} "
                f"| {packing} | {row['memory'] / 1e6:,.0f} |"
            )


def plot(groups: dict[str, list[dict[str, Any]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.6 * ((len(groups) + 1) // 2)), layout="constrained")
    for number, (title, rows) in enumerate(groups.items(), 1):
        axes = figure.add_subplot((len(groups) + 1) // 2, 2, number, title=title, xlabel="images a second")
        colours = ["#1d4ed8" if row["name"].startswith("fastplm") else "#9aa3b2" for row in rows]
        bars = axes.barh([row["name"] for row in rows], [row["rate"] for row in rows], color=colours)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.margins(x=0.18)
        axes.set_xticks([])
        axes.invert_yaxis()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="a folder with JPEG files at any depth")
    parser.add_argument("--sizes", nargs="+", type=int, default=[224, 32])
    parser.add_argument("--work", nargs="+", default=["train", "five-crop"], choices=["train", "five-crop"])
    parser.add_argument("--only", nargs="+", default=[""], help="run only loaders whose name holds one of these")
    parser.add_argument("--seconds", type=float, default=1.0, help=f"length of each of the {REPEATS} timings")
    parser.add_argument("--small-count", type=int, default=30_000)
    parser.add_argument("--plot", type=Path, default=Path("runs/loaders.png"))
    parser.add_argument("--row", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.row:
        name, seconds, settings = json.loads(args.row)
        print(json.dumps(measure(name, Work(**settings), seconds)), flush=True)
        return
    if not args.data:
        parser.error("--data is required")

    groups: dict[str, list[dict[str, Any]]] = {}
    packing: dict[Path, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for size in args.sizes:
            files = stage_files(args.data, Path(scratch), size, args.small_count)
            count = len(list(files.glob("*/*")))
            for kind in args.work:
                for name, (contender, *_) in CONTENDERS.items():
                    wanted = name == BASELINE or any(part in name for part in args.only)
                    if wanted and kind in contender.kinds:
                        cache = Path(scratch, f"{name} {size}")  # the second kind of work reuses the pack
                        cache.mkdir(exist_ok=True)
                        row = run_row(name, Work(kind, size, str(files), str(cache)), args.seconds)
                        if row:
                            row["packing"] = packing.setdefault(cache, row["packing"])
                            print(f"{kind}, {size} px, {name}: {row['rate']:,.0f}", file=sys.stderr)
                            groups.setdefault(f"{kind}, {size} px", []).append({**row, "count": count})
    print_table(groups)
    plot(groups, args.plot)
    print(f"\nPlot: {args.plot}")


if __name__ == "__main__":
    main()
