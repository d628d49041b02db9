"""An experiment's results as Markdown, CSV and a plot."""

import statistics
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from fastplm.sources.spreadsheet import write_csv

LEGEND = "Mean ± standard deviation over seeds; the paper's figure is quoted in brackets."
DIGITS = {"accuracy": 2, "seconds": 0}


class Result(NamedTuple):
    measure: str
    row: str
    column: str
    values: list[float]
    """One for each seed."""
    quoted: float | None

    @property
    def mean(self) -> float:
        return statistics.mean(self.values)

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    def __str__(self) -> str:
        digits = DIGITS.get(self.measure, 3)
        spread = "" if self.deviation is None else f" ± {self.deviation:.{digits}f}"
        return f"{self.mean:.{digits}f}{spread}" + (
            "" if self.quoted is None else f" [{self.quoted:.{min(digits, 2)}f}]"
        )


def markdown(results: list[Result]) -> str:
    cells = {(result.row, result.column, result.measure): str(result) for result in results}
    rows = dict.fromkeys(key[0] for key in cells)
    columns = dict.fromkeys(key[1:] for key in cells)
    several = len({measure for _, measure in columns}) > 1
    lines = [["", *(f"{column}: {measure}" if several else column for column, measure in columns)]]
    lines += [
        ["---", *["--:"] * len(columns)],
        *([row, *(cells.get((row, *key), "") for key in columns)] for row in rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def plot(results: list[Result], title: str) -> Figure:
    """Rows along the axis where they are many; else the columns, with a line for each row."""
    many = len({result.row for result in results}) > 6
    measures = list(dict.fromkeys(result.measure for result in results))
    figure = Figure((11 if many else 7, 4.2 * len(measures)), layout="constrained")
    for measure, axes in zip(measures, figure.subplots(len(measures), squeeze=False)[:, 0], strict=True):
        series: dict[str, dict[str, Result]] = {}
        for result in (result for result in results if result.measure == measure):
            name, place = (result.column, result.row) if many else (result.row, result.column)
            series.setdefault(name, {})[place] = result
        for name, points in series.items():
            means, errors = zip(*((point.mean, point.deviation or 0) for point in points.values()), strict=True)
            drawn = axes.errorbar(list(points), means, errors, fmt="o" if many else "o-", capsize=3, label=name)
            if quoted := {place: point.quoted for place, point in points.items() if point.quoted is not None}:
                axes.plot(list(quoted), list(quoted.values()), "x", color=drawn[0].get_color(), label=f"{name}, quoted")
        axes.set(ylabel=measure, title=title)
        axes.tick_params("x", labelrotation=90 if many else 30)
        axes.legend(fontsize="small")
    return figure


def write(stem: Path, results: list[Result], caption: str) -> None:
    text = f"{caption}\n\n{LEGEND}\n\n{markdown(results)}"
    Path(f"{stem}.md").write_text(text, encoding="utf-8")
    rows = ([*result[:3], result.mean, result.deviation, len(result.values), result.quoted] for result in results)
    write_csv(Path(f"{stem}.csv"), ["measure", "row", "column", "mean", "deviation", "seeds", "quoted"], rows)
    plot(results, stem.name).savefig(f"{stem}.png")
    print(f"{text}\nWrote {stem}.md, .csv and .png")
