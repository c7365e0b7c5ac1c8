"""Class names in a file of their own: one on each line, or under `names` in YAML."""

import re
from pathlib import Path
from typing import Any

import yaml

from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.text import read_text
from motes.datasets.parsing.tree import File, Folder, Tree
from motes.datasets.problems import Problems
from motes.utils.errors import MotesError

CLASSES_FILE = "classes.txt"
_LIST_NAMES = (CLASSES_FILE, "labels.txt")
_YAML = (".yaml", ".yml")
# A name may be "#2" or "cell #2".
_COMMENT = re.compile(r"(^|\s)#(?!\d).*")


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


def _read_names(file: str, problems: Problems) -> list[str]:
    if file.lower().endswith(_YAML):  # A data.yaml may hold nothing but the names.
        problems.ledger.use(file)
        names = class_names(Path(file))
        return [names.get(class_id, str(class_id)) for class_id in range(min(max(names, default=-1) + 1, 10_000))]
    lines = (_COMMENT.sub("", line.strip()).strip(",; \t") for line in read_text(file, problems).splitlines())
    return [name[1:-1] if name[0] == name[-1] == '"' else name for name in lines if name]


def _class_files(tree: Tree) -> list[File]:
    files = tree.files("names", "labels") + [x for x in tree.files("txt") if x.name.lower() in _LIST_NAMES]
    return files + [file for file in tree.files("yaml", "yml") if file.stem in ("data", "dataset", "classes")]


def _label_folders(tree: Tree) -> set[Folder]:
    return {file.folder for file in tree.files("txt", "xml") if tree.images_named(file.stem)}


def listed_classes(tree: Tree, folder: Folder, problems: Problems) -> list[str]:
    """The class names for the labels in a folder.

    Labelling tools leave a list in each folder, and the lists may differ, so the nearest counts. A list that lies
    among another set of labels, or among a model's results, belongs to those.
    """

    def nearness(file: File) -> int:
        return len(file.folder) if folder[: len(file.folder)] == file.folder else -1

    for file in sorted(tree.cached(_class_files), key=nearness, reverse=True):
        is_shared = nearness(file) >= 0 or not tree.images or tree.label_home(file.folder) == tree.label_home(folder)
        is_foreign = not is_shared and file.folder in tree.cached(_label_folders)
        if not is_foreign and (names := _read_names(tree.path(file), problems)):
            return names
    return []


def declare_classes(tree: Tree, files: list[File], builder: Builder) -> list[str]:
    """For formats that name each box's class: a list near the files, if there is one, sets the classes' order."""
    names = listed_classes(tree, files[0].folder, builder.problems) if files else []
    for class_id, name in enumerate(names):
        builder.label(name, class_id)
    return names
