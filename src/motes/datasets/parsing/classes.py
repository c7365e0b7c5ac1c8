"""Class names in a file of their own: one a line, or under `names` in YAML."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.text import read_text
from motes.datasets.parsing.tree import File, Folder, Tree
from motes.datasets.problems import Problems
from motes.utils.errors import MotesError

CLASSES_FILE = "classes.txt"


def load_yaml(file: Path) -> dict[str, Any]:
    """Every value is kept as text, so that classes called `no`, `null` or `010` keep their names."""
    try:
        content = yaml.load(read_text(file, Problems()).replace("\t", "  "), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "context_mark", None) or getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise MotesError(f"{file}{where}: not valid YAML: {getattr(error, 'problem', None) or 'odd content'}") from None
    return {str(key).lower(): value for key, value in content.items()} if isinstance(content, dict) else {}


def class_names(file: Path) -> dict[int, str]:
    content = load_yaml(file)
    names, count = content.get("names") or [], content.get("nc")
    listed = {str(index): name for index, name in enumerate(names)} if isinstance(names, list) else names
    if not isinstance(listed, dict) or not all(_is_id(key) and isinstance(name, str) for key, name in listed.items()):
        raise MotesError(f"{file}: `names` must be a list of class names, or a map from class numbers to names")
    if listed and count and count != str(len(listed)):
        raise MotesError(f"{file}: `nc` does not match the {len(listed)} classes under `names`")
    return {int(key): name.strip() or key for key, name in listed.items()}


def _is_id(key: str) -> bool:
    return key.isdecimal() and len(key) < 10


def _listed_classes(tree: Tree, problems: Problems) -> dict[File, list[str]]:
    lists = {}
    for file in tree.files("names", "labels", "txt"):
        if not file.name.lower().endswith(".txt") or file.name.lower() in (CLASSES_FILE, "labels.txt"):
            lists[file] = [name for line in read_text(tree.path(file), problems).splitlines() if (name := line.strip())]
    # A data.yaml may hold nothing but the names.
    for file in tree.files("yaml", "yml"):
        if file.stem in ("data", "dataset", "classes"):
            names = class_names(Path(tree.path(file)))
            lists[file] = [
                names.get(class_id, str(class_id)) for class_id in range(min(max(names, default=-1) + 1, 10_000))
            ]
    return {file: names for file, names in lists.items() if names}


def declare_classes(tree: Tree, builder: Builder) -> list[str]:
    """For formats that name each box's class: a list, if there is one, sets their order and spelling."""
    names = ClassFiles(tree, builder.problems).near(())
    for class_id, name in enumerate(names):
        builder.label(name, class_id)
    return names


class ClassFiles:
    """Labelling tools leave a list in each folder, and the lists may differ. Each label file follows its nearest."""

    def __init__(self, tree: Tree, problems: Problems) -> None:
        self._lists = _listed_classes(tree, problems)
        self.near = cache(self._near)

    def _near(self, folder: Folder) -> list[str]:
        def nearness(file: File) -> int:
            return len(file.folder) if folder[: len(file.folder)] == file.folder else -1

        return self._lists[max(self._lists, key=nearness)] if self._lists else []
