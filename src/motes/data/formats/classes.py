"""Class names in a file of their own, one a line."""

from functools import cache

from motes.data.formats.text import read_text
from motes.data.formats.tree import File, Folder, Tree
from motes.data.problems import Problems

CLASSES_FILE = "classes.txt"


class ClassFiles:
    """Labelling tools leave a list in each folder, and the lists may differ. Each label file follows its nearest."""

    def __init__(self, tree: Tree, problems: Problems) -> None:
        texts = [file for file in tree.files("txt") if file.name.lower() in (CLASSES_FILE, "labels.txt")]
        self._lists: dict[File, list[str]] = {
            file: names
            for file in texts + tree.files("names", "labels")
            if (names := [name for line in read_text(tree.path(file), problems).splitlines() if (name := line.strip())])
        }
        self.near = cache(self._near)

    def _near(self, folder: Folder) -> list[str]:
        def nearness(file: File) -> int:
            return len(file.folder) if folder[: len(file.folder)] == file.folder else -1

        return self._lists[max(self._lists, key=nearness)] if self._lists else []
