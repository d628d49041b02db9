"""What a run's list of wrong labels cannot vouch for, in words."""

from typing import Any

MAX_NAMED = 5


def caveats(metrics: dict[str, Any]) -> list[str]:
    """Sentences for the summary and the report. Runs of release 0.2 and before have none."""
    sentences = []
    if pairs := metrics.get("confusable_classes"):
        named = _some([f"{first} and {second}" for first, second in pairs], "; ")
        sentences.append(
            f"The backbone cannot tell these classes apart: {named}. Their labels are ranked, but few can be called "
            "wrong, so the noise may be higher than estimated. A stronger --model may help."
        )
    if count := metrics.get("not_judged"):
        sentences.append(
            f"{count:,} label(s) could not be judged, because their class has too few images or was not learned: "
            f"{_some(metrics['unjudged_classes'], ', ')}."
        )
    return sentences


def _some(names: list[str], separator: str) -> str:
    more = [f"{len(names) - MAX_NAMED:,} more"] if len(names) > MAX_NAMED else []
    return separator.join([*names[:MAX_NAMED], *more])
