"""A pack: decoded images of one size, memory-mapped from a folder. Row `i` is source `i`, usable or not."""

import copy
import json
from pathlib import Path

import numpy as np
from rich.filesize import decimal

from ..errors import InputError
from . import jpeg

FORMAT = 1
META = "pack.json"
RAW = "pixels.npy"
JPEG = "jpeg.npy"
OFFSETS = "offsets.npy"


class Pack:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        meta = json.loads((self.folder / META).read_text(encoding="utf-8"))
        if meta["format"] > FORMAT:
            raise InputError(f"{folder} is a format {meta['format']} pack, from a newer fastplm. Upgrade to read it.")
        self.count: int = meta["count"]
        self.side: int = meta["side"]
        self.channels: int = meta["channels"]
        self.storage: str = meta["storage"]
        self.skipped: dict[int, str] = {int(index): reason for index, reason in meta["skipped"].items()}
        self.digest: str = meta.get("digest", self.folder.name)
        """Of the stored images: the same wherever and whenever the same files were packed."""
        self.decoding: int = meta.get("decoding", 1)
        self.ranges: dict[str, list[float]] = meta.get("ranges", {})
        """The values that became 0 and 255, for each kind of picture that has more than 8 bits."""
        self.usable = np.delete(np.arange(self.count), list(self.skipped))
        if self.storage == "raw":
            self.pixels = np.asarray(np.load(self.folder / RAW, mmap_mode="r"))
        else:
            self._bytes = np.asarray(np.load(self.folder / JPEG, mmap_mode="r")).data
            self._offsets = np.load(self.folder / OFFSETS)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """A worker that was not forked opens the files itself."""
        return Pack, (self.folder,)

    def __len__(self) -> int:
        return self.count

    def __str__(self) -> str:
        size = decimal(self.size_on_disk)
        return f"{len(self.usable):,} images at {self.side} px, {self.storage}, {size}, in {self.folder}"

    @property
    def size_on_disk(self) -> int:
        return (self.folder / (RAW if self.storage == "raw" else JPEG)).stat().st_size

    def without(self, reasons: dict[int, str]) -> "Pack":
        """The same files, with these rows skipped too."""
        other = copy.copy(self)
        other.skipped = self.skipped | reasons
        other.usable = np.delete(np.arange(self.count), list(other.skipped))
        return other

    def _files(self, indices: np.ndarray) -> list[memoryview]:
        starts = self._offsets[indices].tolist()
        ends = self._offsets[indices + 1].tolist()
        return [self._bytes[start:end] for start, end in zip(starts, ends, strict=True)]

    def encoded(self, indices: np.ndarray) -> list[np.ndarray]:
        """The files of a JPEG pack, as byte arrays."""
        return [np.array(file) for file in self._files(indices)]

    def read(self, indices: np.ndarray) -> np.ndarray:
        """uint8 [N, side, side, channels], whatever the storage."""
        if self.storage == "raw":
            return self.pixels[indices]
        return jpeg.decode_together(self._files(indices), self.side, self.channels)
