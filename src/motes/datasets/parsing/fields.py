"""Which column of a table, or attribute of a GIS layer, holds the class."""

from collections.abc import Callable, Iterable, Sequence

from motes.datasets.parsing.builder import UNNAMED, Builder
from motes.datasets.parsing.text import column_name, is_number
from motes.utils.errors import MotesError, unknown

CLASS_FIELDS = (
    *("label", "class", "classname", "labelname", "category", "categoryname", "species", "name", "classid"),
    *("labels", "classes", "taxon", "categoryid", "type", "typeid"),
)
SCORE_FIELDS = ("score", "confidence", "conf", "scores", "confidencescore", "probability", "prob")
NO_FIELD = "none"
_NEVER_CLASSES = ("", "id", "fid", "split", "set", "width", "height", "frame", "track", "z", *SCORE_FIELDS)
_FEW_VALUES = 20


def find_field(fields: Sequence[str], *names: str) -> str | None:
    """The field that the first possible of `names` means, whatever its case and punctuation."""
    spellings = {column_name(field): field for field in reversed(fields)}
    return next(filter(None, (name if name in fields else spellings.get(column_name(name)) for name in names)), None)


def class_field(
    file: str, fields: Sequence[str], values: Callable[[str], Iterable[object]], builder: Builder
) -> str | None:
    """The field that holds the class, or None if every object is of one class. Raises if another field may hold it.

    Args:
        fields: those that have no other known meaning.
        values: gives all of a field's values.
    """
    asked = builder.options.label_field
    if (found := find_field(fields, *([asked] if asked else CLASS_FIELDS))) or asked == NO_FIELD:
        return found
    if asked:
        raise unknown(f"field of {file}", asked, filter(None, fields or ["(it has none)"]))
    if others := [x for x in fields if column_name(x) not in _NEVER_CLASSES and _looks_like_classes(values(x))]:
        raise MotesError(
            f"{file} has no field called label or class, but {' or '.join(others[:10])} may hold the classes: "
            f'pass `label_field="{others[0]}"`, or `label_field="{NO_FIELD}"` if all objects are of one class'
        )
    builder.ledger.assume(file, f"no field holds a class, so every object is of the class {UNNAMED!r}")
    return None


def _looks_like_classes(values: Iterable[object]) -> bool:
    """Several words, or a few whole numbers that repeat. Identifiers and measurements hardly repeat."""
    texts = [text for value in values if value is not None and (text := str(value).strip())]
    distinct = set(texts)
    repeat = len(texts) >= 2 * len(distinct)
    if all(is_number(text.replace(",", ".")) for text in distinct):
        return 1 < len(distinct) <= _FEW_VALUES and repeat and all(x.removesuffix(".0").isdecimal() for x in distinct)
    return len(distinct) > 1 and (repeat or len(distinct) <= _FEW_VALUES)


def is_score(value: object) -> bool:
    """Whether a value is a detector's confidence. Labelling tools that write a score give every label 1 or 100."""
    text = str(value).replace(",", ".").removesuffix("%")
    return is_number(text) and 0 < float(text) < 100 and float(text) != 1
