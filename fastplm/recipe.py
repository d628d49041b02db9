"""A recipe: a public data set with the paper's settings for it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import cli
from .config import Config
from .errors import InputError, check_choice

if TYPE_CHECKING:
    from .runs.run import Run
    from .sources import Splits


@dataclass(frozen=True)
class Recipe:
    name: str
    """A key of `fastplm.sources.public.READERS`."""
    settings: dict[str, Any]
    """For both schedules."""
    paper: dict[str, Any]
    """For the paper schedule; the fast one chooses its own."""
    labels: tuple[str, ...] = ()
    """Other sets of training labels that the reader knows."""
    under_instance_noise: dict[str, Any] = field(default_factory=dict)

    def read(self, data: str | Path | None = None, labels: str | None = None) -> "Splits":
        from .sources.public import DOWNLOADS, READERS, download

        if labels is not None:
            check_choice(f"labels of {self.name}", labels, self.labels or ["(it has only its own)"])
        root = Path("data", self.name) if data is None else Path(data)
        chosen = [labels] if labels else []
        try:
            return READERS[self.name](root, *chosen)
        except InputError:
            if data is not None or self.name not in DOWNLOADS:
                raise
        download(self.name, root)
        return READERS[self.name](root, *chosen)

    def options(self, **given: Any) -> dict[str, Any]:
        """Everything that `fastplm.train` needs beside the data."""
        schedule = given.setdefault("schedule", "paper")
        published = {} if Config(schedule=schedule).rules.adaptive else self.paper
        by_noise = self.under_instance_noise if (given.get("noise") or "").startswith("idn") else {}
        return {"freeze": False, **self.settings, **published, **by_noise, **given}

    def train(
        self, data: str | Path | None = None, out: str | Path | None = None, labels: str | None = None, **options: Any
    ) -> "Run":
        splits = self.read(data, labels)
        from .training import train

        return train(splits, out or Path("runs", self.name), **self.options(**options))

    def main(self) -> None:
        """The recipe as a command."""

        @cli.with_settings({"schedule": "paper", **self.settings, **self.paper})
        def command(
            data: Annotated[
                Path | None, typer.Option(help=f"The data set's folder.  [default: data/{self.name}]")
            ] = None,
            out: Annotated[Path | None, typer.Option(help=f"The run folder.  [default: runs/{self.name}]")] = None,
            labels: Annotated[
                str | None,
                typer.Option(help=f"Crowd workers' labels: {', '.join(self.labels)}.", hidden=not self.labels),
            ] = None,
            **settings: Any,
        ) -> None:
            cli.show(self.train(data, out, labels, **cli.given(settings)).summary())

        app = cli.new_app()
        app.command(help=f"Train on {self.name}. The defaults shown are the paper's.")(command)
        cli.main(app)
