"""What the page may ask of a run, apart from HTTP."""

import io
import shlex
from functools import cache
from threading import Lock
from typing import Any

import numpy as np

from ..errors import InputError
from ..loaders.decode import explain, load_upright
from ..loaders.depth import read_ranges
from ..report.catalogue import Catalogue
from ..report.page import render
from ..runs.decisions import Decisions
from ..runs.originals import packed_pixels, read_images_table, source_of
from ..runs.run import Run
from ..runs.summary import caveats
from ..sources.corrections import Decision

MAX_PAGE_SIZE = 200
MAX_SIDE = 4096
QUALITY = 90


class Desk:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.catalogue = Catalogue(run.classes, run.labels, run.issues, read_images_table(run.folder, run.config))
        self.decisions = Decisions(run.folder, run.config)
        self.decisions.read()  # a damaged file is refused now, and not written over later
        self.ranges = read_ranges(run.folder / "model")
        self.typical = cache(self.catalogue.typical)
        self._lock = Lock()

    def page(self) -> str:
        run = self.run
        folder, corrections = (shlex.quote(str(path)) for path in (run.folder, self.decisions.path))
        data = corrections if self.decisions.data else f"DATA --corrections {corrections}"
        return render(
            "review.html",
            metrics=run.metrics,
            caveats=caveats(run.metrics),
            train_command=f"fastplm train {data} --out NEW_RUN",
            clean_command=f"fastplm clean {folder} --out cleaned.csv",
            run={"classes": run.classes, "counts": self.catalogue.counts()},
        )

    def items(self, query: dict[str, str]) -> dict[str, Any]:
        """A page starts at an image and not at a count, so that decisions do not shift it."""
        with self._lock:
            decisions = self.decisions.read()
        label, predicted = (int(query[name]) if query.get(name) else None for name in ("label", "predicted"))
        matches = self.catalogue.select(label, predicted, query.get("issue", ""), query.get("status", ""), decisions)
        size = int(np.clip(int(query.get("size", MAX_PAGE_SIZE)), 1, MAX_PAGE_SIZE))
        start = int(np.searchsorted(matches, int(query.get("from", 0))))
        items = [self.catalogue.describe(number, decisions) for number in matches[start : start + size].tolist()]
        named = {item[role] for item in items for role in ("label", "predicted")} - {None}
        return {
            "items": items,
            "start": start,
            "total": len(matches),
            "previous": int(matches[max(start - size, 0)]) if start else None,
            "next": int(matches[start + size]) if start + size < len(matches) else None,
            "typical": {label: self.typical(label) for label in named},
            "decided": len(decisions),
        }

    def decide(self, changes: list[dict[str, Any]]) -> dict[str, int]:
        """Each change has an image's `id`, and a `decision` as `Catalogue.describe` gives it."""
        with self._lock:
            earlier = self.decisions.read()
            by_path: dict[str, Decision | None] = {}
            for change in changes:
                number = self._checked(change["id"])
                path = self.catalogue.key(number)
                decision = change["decision"]
                if path is None or (decision and decision["label"] not in (None, *self.run.classes)):
                    raise InputError("Only a training image can be decided on, and only for one of the run's classes.")
                by_path[path] = decision and Decision.of(decision["label"], self.catalogue.first_label(number, earlier))
            self.decisions.change(by_path)
            return {"decided": len(self.decisions.read())}

    def picture(self, number: int, side: int) -> bytes:
        """Always a new JPEG, which every browser shows and which holds nothing but pixels."""
        (image,) = self.catalogue.images.slice(self._checked(number), 1).to_pylist()
        side = int(np.clip(side, 16, MAX_SIDE))
        source: Any = source_of(image["source"]) if image["source"] else None
        try:
            picture, _ = load_upright(source, side // 4, self.ranges)
        except Exception as error:  # from memory, or moved since; decoders raise a dozen types
            try:
                picture, _ = load_upright(packed_pixels(self.run.config, image["split"], image["pack_row"]), side, None)
            except InputError:
                raise InputError(
                    explain(error, source) if source else "This image is no longer in the cache."
                ) from error
        picture.thumbnail((side, side))
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=QUALITY)
        return file.getvalue()

    def _checked(self, number: Any) -> int:
        if not isinstance(number, int) or not 0 <= number < len(self.catalogue.labels):
            raise InputError(f"The run has no image {number!r}.")
        return number
