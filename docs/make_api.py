"""Write docs/api.md from the docstrings: python docs/make_api.py

The source is read and not imported, so this needs only griffe.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import griffe

DOCS = Path(__file__).parent
# Every name in `motes.__all__` belongs to one of these.
GROUPS = {
    "Predicting": "load Detector predict PredictConfig Detections Prediction draw",
    "Training": "train TrainConfig Callback Status StopTraining list_models import_weights",
    "Datasets": "open_dataset Dataset LabelOptions merge_datasets check convert label",
    "Evaluating": "evaluate Metrics inspect ablate Ablation",
    "Counting": "sample extend_sample estimate map_flights FlightConfig track track_frames",
    "Deploying": "export serve push on_cluster doctor Check",
    "Other libraries": "to_pandas to_geopandas to_supervision from_supervision",
    "Extending": "register_family Family register_format Format",
    "Errors": "MotesError ImageError",
}
INTRODUCTION = """# API reference

These are the names that `import motes` gives you. [Prediction](prediction.md#from-python) and
[training](training.md#from-python) have examples, and [your own model](own-model.md) covers the blocks in `motes.nn`.
`python docs/make_api.py` writes this page from the docstrings, so make any change there."""
LONGEST_SIGNATURE = 100


def load_package() -> griffe.Module:
    return griffe.load("motes", search_paths=[DOCS.parent / "src"], allow_inspection=False)


def page(package: griffe.Module) -> str:
    links = {group: ", ".join(map(link, names.split())) for group, names in GROUPS.items()}
    parts = [INTRODUCTION, "\n".join(["| For | Names |", "|---|---|", *(f"| {a} | {b} |" for a, b in links.items())])]
    for group, names in GROUPS.items():
        parts.append(f"## {group}")
        for name in names.split():
            parts += [f"### {name}", *entry(package[name].final_target, f"motes.{name}")]
    return "\n\n".join(parts) + "\n"


def link(name: str) -> str:
    """`check` and `Check` have the same anchor, and Markdown numbers the second."""
    names = " ".join(GROUPS.values()).split()
    earlier = sum(other.lower() == name.lower() for other in names[: names.index(name)])
    return f"[`{name}`](#{name.lower()}{f'-{earlier}' if earlier else ''})"


def entry(member: griffe.Object, name: str) -> Iterator[str]:
    if isinstance(member, griffe.Function):
        yield code(signature(member, name))
        yield prose(member)
        return
    public = [child for child in member.members.values() if not child.name.startswith("_") and not child.is_alias]
    fields = [child for child in public if child.is_attribute and child.annotation and "property" not in child.labels]
    bases = f"({', '.join(map(str, member.bases))})" if member.bases else ""
    yield code("\n    ".join([f"class {name}{bases}{':' * bool(fields)}", *map(field, fields)]))
    yield prose(member)
    for child in public:
        if child.docstring and child.is_function:
            yield f"#### {member.name}.{child.name}"
            yield from entry(child, child.name)
        elif child.docstring:
            yield f"#### {member.name}.{child.name}"
            yield prose(child)


def field(attribute: griffe.Attribute) -> str:
    value = str(attribute.value or "")
    default = f" = {value}" if value and not value.startswith("field(") else ""
    return f"{attribute.name}: {attribute.annotation}{default}"


def signature(function: griffe.Function, name: str) -> str:
    kinds, parts = griffe.ParameterKind, []
    for parameter in function.parameters:
        if parameter.kind is kinds.keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(parameter.kind, "")
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f" = {parameter.default}" if parameter.default and not stars else ""
        if parameter.name not in ("self", "cls"):
            parts.append(f"{stars}{parameter.name}{annotation}{default}")
    line = f"{name}({', '.join(parts)}) -> {function.returns}"
    if len(line) <= LONGEST_SIGNATURE:
        return line
    return "\n".join([f"{name}(", *(f"    {part}," for part in parts), f") -> {function.returns}"])


def code(text: str) -> str:
    return f"```python\n{text.replace('os.PathLike[str]', 'Path')}\n```"


def prose(member: griffe.Object) -> str:
    """The docstring, with its `Args` or `Attributes` as a list. One item may describe several names."""
    text = re.sub(r"^(Args|Attributes):\n", "", member.docstring.value, flags=re.MULTILINE)
    text = re.sub(r"\n {8}", " ", text).replace("Returns:\n    ", "**Returns:** ")
    return re.sub(r"^ {4}([\w, ]+): ", lambda item: f"- `{item[1].replace(', ', '`, `')}`: ", text, flags=re.MULTILINE)


if __name__ == "__main__":
    (DOCS / "api.md").write_text(page(load_package()), encoding="utf-8")
