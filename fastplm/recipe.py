"""A recipe: a public data set with the paper's settings for it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .loaders.errors import InputError

if TYPE_CHECKING:
    from .run import Run
    from .sources import Splits


@dataclass(frozen=True)
class Recipe:
    name: str
    """`fastplm.sources.public` has `read_NAME`, and `download_NAME` if anyone may have the data."""
    settings: dict[str, Any]
    """For both schedules."""
    paper: dict[str, Any]
    """For the paper schedule; the fast one chooses its own."""

    def read(self, data: str | Path | None = None) -> "Splits":
        from .sources import public

        root = Path("data", self.name) if data is None else Path(data)
        reader: Callable[[Path], Splits] = getattr(public, f"read_{self.name}")
        try:
            return reader(root)
        except InputError:
            if data is not None or not hasattr(public, f"download_{self.name}"):
                raise
        getattr(public, f"download_{self.name}")(root)
        return reader(root)

    def train(self, data: str | Path | None = None, out: str | Path | None = None, **options: Any) -> "Run":
        published = self.paper if options.setdefault("schedule", "paper") == "paper" else {}
        splits = self.read(data)
        from .training import train

        return train(
            splits, out or Path("runs", self.name), **{"freeze": False, **self.settings, **published, **options}
        )

    def main(self) -> None:
        from .cli import run_recipe

        run_recipe(self)
