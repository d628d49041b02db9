"""A run's results in words, for the terminal, a notebook and the report."""

from typing import Any

MAX_NAMED = 5
MAX_LISTED_CLASSES = 12


def describe_scores(title: str, scores: dict[str, Any], max_classes: int = MAX_LISTED_CLASSES) -> list[str]:
    """The classes come worst first."""
    low, high = scores["interval"]
    lines = [
        f"{title} accuracy: {scores['accuracy']:.2%} ({low:.1%} to {high:.1%}, on {scores['images']:,} images). "
        f"Balanced: {scores['balanced_accuracy']:.1%}. Calibration error: {scores['calibration_error']:.3f}."
    ]
    present = worst_first(scores)
    width = max(len(name) for name, _ in present[:max_classes])
    for name, own in present[:max_classes]:
        mistake = f", mostly taken for {own['mistaken_for']}" if own["mistaken_for"] else ""
        lines.append(f"  {name:{width}}  {own['recall']:6.1%} of {own['images']:,}{mistake}")
    if len(present) > max_classes:
        lines.append(f"  and {len(present) - max_classes:,} classes that do better")
    return lines


def worst_first(scores: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    return sorted(
        ((name, own) for name, own in scores["per_class"].items() if own["images"]),
        key=lambda entry: entry[1]["recall"],
    )


def describe_model(metrics: dict[str, Any]) -> list[str]:
    """Runs of release 0.2 and before have only the test accuracy."""
    lines = []
    for name, title in (("test", "Test"), ("val", "Validation")):
        if name in metrics:
            lines += describe_scores(title, metrics[name])
        elif f"{name}_accuracy" in metrics:
            lines.append(f"{title} accuracy: {metrics[f'{name}_accuracy']:.2%}")
        if without := metrics.get(f"{name}_accuracy_without_leaks"):
            lines.append(f"Without the {name} images that the training data holds too: {without:.2%}")
    if "test" not in metrics and "expected_accuracy" in metrics:
        lines.append(
            f"Expected accuracy on true labels: about {metrics['expected_accuracy']:.0%}, from the training data"
        )
    return lines


def describe_data(metrics: dict[str, Any]) -> list[str]:
    lines = []
    if issues := metrics.get("issues"):
        lines.append("Other issues: " + ", ".join(f"{kind} ({count:,})" for kind, count in issues.items()))
    if annotators := metrics.get("annotators"):
        ranked = sorted(annotators.items(), key=lambda entry: entry[1]["reliability"])
        lines.append(
            "Annotators, the least reliable first: "
            + _some([f"{name} {own['reliability']:.0%}" for name, own in ranked], ", ")
        )
    return lines


def caveats(metrics: dict[str, Any]) -> list[str]:
    """What the list of wrong labels cannot vouch for."""
    sentences = []
    if pairs := metrics.get("confusable_classes"):
        named = _some([f"{first} and {second}" for first, second in pairs], "; ")
        sentences.append(
            f"The backbone cannot tell these classes apart: {named}. Their labels are ranked, but few can be called "
            "wrong, so the noise may be higher than estimated. A stronger --model may help."
        )
    if classes := metrics.get("unjudged_classes"):
        sentences.append(
            "Some labels could not be judged, because their class has too few images or was not learned: "
            f"{_some(classes, ', ')}."
        )
    return sentences


def _some(names: list[str], separator: str) -> str:
    more = [f"{len(names) - MAX_NAMED:,} more"] if len(names) > MAX_NAMED else []
    return separator.join([*names[:MAX_NAMED], *more])
