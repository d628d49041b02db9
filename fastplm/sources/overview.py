"""What was understood of the user's data, in words."""

from collections import Counter

from .labels import order_classes
from .samples import Splits

MAX_CLASSES = 30
MAX_REASONS = 5


def describe_splits(splits: Splits) -> str:
    lines = []
    for name, samples in splits.by_name().items():
        columns = ", ".join(f"{role}: {column}" for role, column in samples.columns.items())
        lines.append(f"{name}: {len(samples):,} images" + (f" (columns for {columns})" if columns else ""))
    counts = Counter(splits.train.labels)
    names = splits.train.classes or order_classes(counts)
    if len(names) > MAX_CLASSES:
        by_size = sorted(names, key=lambda name: -counts[name])
        names_shown = [*by_size[: MAX_CLASSES // 2], "", *by_size[-MAX_CLASSES // 2 :]]
    else:
        names_shown = names
    listed = ", ".join(f"{name} ({counts[name]:,})" if name else "..." for name in names_shown)
    return "\n".join([*lines, f"{len(names):,} classes: {listed}"])


def describe_skipped(skipped: list[tuple[str, str]]) -> str:
    reasons = Counter(reason for _, reason in skipped).most_common(MAX_REASONS)
    listed = ", ".join(f"{reason} ({count:,})" for reason, count in reasons)
    return f"Skipped {len(skipped):,} entries: {listed}. skipped.csv lists them."
