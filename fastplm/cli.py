"""The command line. Heavy imports wait inside the commands."""

import gc
import inspect
import json
import os
import signal
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from .allocator import keep_freed_memory
from .config import Config
from .config.methods import METHODS
from .errors import InputError

Data = Annotated[Path, typer.Argument(help="A folder of class folders, a table, or tar shards.")]
RunFolder = Annotated[Path, typer.Argument(help="A finished run's folder.")]
PathColumn = Annotated[str | None, typer.Option(help="The table's column of image paths.")]
ImageRoot = Annotated[Path | None, typer.Option(help="The folder that the table's paths or ids start from.")]
Val = Annotated[Path | None, typer.Option(help="Trusted data, to use in place of the noisy held-out split.")]
Test = Annotated[Path | None, typer.Option(help="Data to report accuracy on.")]


def new_app(**options: Any) -> typer.Typer:
    return typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, **options)


app = new_app(no_args_is_help=True, help="Train an image classifier on labels that are partly wrong.")


def with_settings(defaults: dict[str, Any] | None = None) -> Callable[[Any], Any]:
    """Turn a command's `**settings` into an option for each field of `Config`. One not given arrives as None."""

    def decorate(command: Any) -> Any:
        parameters = list(inspect.signature(command).parameters.values())[:-1]
        for field in fields(Config):
            if "help" in field.metadata:
                default = (defaults or {}).get(field.name, field.default)
                text = field.metadata["help"] + ("" if default is None else f"  [default: {default}]")
                kind: Any = field.type
                annotation = Annotated[kind | None, typer.Option(help=text)]
                keyword = inspect.Parameter.KEYWORD_ONLY
                parameters.append(inspect.Parameter(field.name, keyword, default=None, annotation=annotation))
        command.__signature__ = inspect.Signature(parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def given(settings: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, checked before anything slow is imported."""
    options = {name: value for name, value in settings.items() if value is not None}
    Config(**options)
    return options


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def show(text: str) -> None:
    if is_first_process():
        encoding = sys.stdout.encoding or "utf-8"  # which may lack a letter of a class's name
        print(text.encode(encoding, "backslashreplace").decode(encoding))


@app.command()
@with_settings()
def train(
    data: Data,
    out: Annotated[Path, typer.Option(help="The run folder to write.")],
    val: Val = None,
    test: Test = None,
    **settings: Any,
) -> None:
    """Train a classifier and list the suspect labels."""
    options = given(settings)
    from . import training

    show(training.train(data, out, val=val, test=test, **options).summary())


@app.command()
def predict(
    run: RunFolder,
    data: Annotated[Path, typer.Argument(help="An image, a folder, a table, or tar shards.")],
    out: Annotated[Path, typer.Option(help="The .csv or .parquet file to write.")],
    path_column: PathColumn = None,
    image_root: ImageRoot = None,
    top_k: Annotated[int, typer.Option(help="Also give the next likeliest classes, up to this many in all.")] = 1,
) -> None:
    """Classify images with a run's model."""
    from .runs.outputs import check_table
    from .runs.run import load
    from .runs.tables import write_pieces

    check_table(out, ["path", "predicted", "confidence"], data)
    pieces = load(run).predict_in_pieces(data, path_column, top_k=top_k, image_root=image_root)
    if is_first_process():
        out.parent.mkdir(parents=True, exist_ok=True)
        write_pieces(out, pieces)
    else:
        deque(pieces, maxlen=0)
    show(f"Wrote the predictions to {out}")


@app.command()
def review(
    run: RunFolder,
    port: Annotated[int, typer.Option(min=0, max=65_535, help="On this machine only; by default any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page.")] = True,
) -> None:
    """Check a run's labels in the browser. Decisions go to RUN/corrections.csv."""
    from .review import serve
    from .runs.run import load

    serve(load(run), port, browser)


@app.command()
def clean(
    run: RunFolder,
    out: Annotated[Path, typer.Option(help="A .csv or .parquet file, or a new folder for class folders.")],
    accept: Annotated[float | None, typer.Option(help="Also take suggestions that are at least this sure.")] = None,
) -> None:
    """Write the data with a review's decisions. The originals stay as they are."""
    from .runs.run import load

    counts = load(run).clean(out, accept)
    show(
        f"Wrote {out}: " + ", ".join(f"{counts.get(kind, 0):,} {kind}" for kind in ("reviewed", "accepted", "dropped"))
    )


@app.command()
def evaluate(
    run: RunFolder,
    data: Data,
    out: Annotated[Path | None, typer.Option(help="A .json file for all figures.")] = None,
    path_column: PathColumn = None,
    label_column: Annotated[str | None, typer.Option(help="The table's column of labels.")] = None,
    image_root: ImageRoot = None,
) -> None:
    """Score a run's model on labelled data, overall and for each class."""
    from .runs.outputs import check_scores
    from .runs.run import load
    from .runs.summary import describe_scores

    if out:
        check_scores(out)
    scores = load(run).evaluate(data, path_column=path_column, label_column=label_column, image_root=image_root)
    if out and is_first_process():
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(json.dumps(scores, indent=2) + "\n", encoding="utf-8")
    show("\n".join(describe_scores("Test", scores, max_classes=100)))


@app.command()
def export(run: RunFolder, out: Annotated[Path, typer.Option(help="The .onnx file to write.")]) -> None:
    """Write a run's model as ONNX, checked against torch."""
    from .runs.run import load

    if out.suffix.lower() != ".onnx":
        raise InputError(f"--out must end in .onnx, unlike {out}.")
    show(f"Wrote {out}; its logits are within {load(run).export(out):.1e} of torch's.")


@app.command()
def maps(run: RunFolder, out: Annotated[Path, typer.Option(help="The .png, .pdf or .svg file to write.")]) -> None:
    """Draw the activation maps of a run's most suspect images."""
    from .runs.run import load

    if out.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--out must end in .png, .pdf or .svg, unlike {out}.")
    load(run).draw_maps(out)
    show(f"Wrote {out}")


@app.command()
def demo(out: Annotated[Path, typer.Option(help="The run folder to write.")] = Path("runs/demo")) -> None:
    """Train on bundled digits with planted noise, beside plain cross-entropy."""
    from .demo import run_demo

    show(run_demo(out))


@app.command()
def methods() -> None:
    """List the training methods."""
    for name, method in METHODS.items():
        variants = "".join(f"; --variant {variant}" for variant in method.variants)
        show(f"{name:14} {method.summary} ({method.source}){variants}")


@app.command()
@with_settings()
def pack(data: Data, val: Val = None, test: Test = None, **settings: Any) -> None:
    """Build the packs that `train` would build with the same options."""
    options = given(settings)
    import torch

    from .data.preparation import pack_splits
    from .runs.decisions import follow_corrections
    from .training import choose_settings, read_data

    *parts, options = follow_corrections(data, val, test, options)
    config = Config(**options)
    splits, _ = read_data(parts[0], parts[1], parts[2], config)
    chosen, card = choose_settings(config, splits, gpu=torch.cuda.is_available())
    for name, built in pack_splits(splits, chosen, card).items():
        for row, reason in built.skipped.items():
            show(f"Skipped {getattr(splits, name).paths[row]}: {reason}")


@app.command()
def clear_cache(cache_dir: Annotated[Path | None, typer.Option(help="By default, the platform's.")] = None) -> None:
    """Remove all packs."""
    from .loaders import cache

    show(f"Freed {cache.clear_cache(cache_dir) / 1e6:,.1f} MB in {cache.cache_folder(cache_dir)}")


def stop(number: int, _: object) -> None:
    if is_first_process() and "review" not in sys.argv[1:2]:
        print("Stopped. A run goes on from its last checkpoint if you give the same command again.", file=sys.stderr)
    sys.exit(128 + number)


def main(commands: typer.Typer = app) -> None:
    gc.set_threshold(100_000)  # importing torch makes a million objects, and nearly no garbage
    keep_freed_memory()
    handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        commands()
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if "torch" in sys.modules:
            from .engine.processes import leave_process_group

            leave_process_group()
        gc.freeze()  # spares the interpreter a last pass over them all
