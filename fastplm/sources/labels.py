"""One spelling for each label, whatever type and form it came in."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

from ..errors import InputError

GAPS = {"nan", "NaN", "NAN", "<NA>", "#N/A", "NaT"}
"""What programs write for a missing value. `NA`, `None` and `null` are also names of real classes."""
INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u200e\u200f\u2060\ufeff"))
WHOLE_FLOAT = re.compile(r"(-?\d+)\.0*")
PRINTED_SCALAR = re.compile(r"(?:tensor|array|np\.\w+)\(\[?(-?[\d.]+|nan)\]?(?:, [^()]*)?\)")
PRINTED_LIST = re.compile(r"\[(?:\s*(?:'[^']*'|\"[^\"]*\"|-?\d+)\s*,?)*\]")
LIST_ITEM = re.compile(r"'([^']*)'|\"([^\"]*)\"|(-?\d+)")
SEPARATORS = ("|", ";", ",", " ", "+")
JOINER = "|"
"""Between the items of a cell that holds a list."""


def normalise_label(label: str) -> str:
    """macOS stores folder names decomposed, pasted text has odd spaces, and a column with a gap turns 1 into 1.0."""
    label = " ".join(unicodedata.normalize("NFC", label).translate(INVISIBLE).split())
    whole = WHOLE_FLOAT.fullmatch(label)
    return whole[1] if whole else label


def as_text(cell: Any) -> str:
    """A missing value is empty."""
    if isinstance(cell, str):
        return cell
    if hasattr(cell, "tolist"):  # NumPy's and torch's scalars and arrays
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return JOINER.join(map(as_text, cell))
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if cell is None or type(cell).__name__ in ("NAType", "NaTType") or cell != cell:
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell)


def as_label(cell: Any) -> str:
    """A table's cell or an array's entry, also as Python prints it into a file."""
    text = normalise_label(as_text(cell))
    if scalar := PRINTED_SCALAR.fullmatch(text):
        text = normalise_label(scalar[1])
    elif PRINTED_LIST.fullmatch(text):
        text = JOINER.join(normalise_label("".join(item)) for item in LIST_ITEM.findall(text))
    return "" if text in GAPS else text


def order_classes(labels: Iterable[str]) -> list[str]:
    """Numbered classes go by value, so that class 10 is row 10 of T and output 10 of the model."""
    names = sorted(set(labels))
    return sorted(names, key=int) if all(re.fullmatch("-?[0-9]{1,18}", name) for name in names) else names


def distinct_names(names: Iterable[Any]) -> list[str]:
    """A data set's own class list. Two classes of one name, such as ImageNet's cranes, get their numbers."""
    spelt = [normalise_label(as_text(name)) for name in names]
    repeated = {name for name in spelt if spelt.count(name) > 1}
    return [f"{name} ({number})" if name in repeated else name for number, name in enumerate(spelt)]


def check_one_label_each(labels: Collection[str], origin: object) -> None:
    """`labels` are the distinct cells."""
    for separator in SEPARATORS:
        if combined := _find_combination(labels, separator):
            raise InputError(
                f"{origin} gives an image several labels, as in {combined!r}, and fastplm trains on one. Keep one in "
                "each row, or add --combined-labels to make every such combination a class of its own."
            )


def _find_combination(labels: Collection[str], separator: str) -> str | None:
    """Many names hold a comma or a space. A combination's pieces are labels too, or recur in many mixtures."""
    pieces = {label: [piece.strip() for piece in label.split(separator)] for label in sorted(labels) if label}
    vocabulary = {piece for of_label in pieces.values() for piece in of_label}
    are_mixtures = 2 * len(vocabulary) <= len(pieces) and len(set(map(len, pieces.values()))) > 1
    for label, own in pieces.items():
        known = [piece in pieces for piece in own]
        if len(own) > 1 and (are_mixtures or all(known) or (separator in "|;" and any(known))):
            return label
    return None
