"""Finds the label files in a folder, and has each format read its own."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from motes.datasets.discovery.merging import Reading
from motes.datasets.formats import data_yaml, labelling
from motes.datasets.formats.format import Format
from motes.datasets.formats.registry import format_of_suffix, formats
from motes.datasets.label_options import FileLayer, LabelOptions
from motes.datasets.names import LABELLING_FILE
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.layer_choice import names_places
from motes.datasets.parsing.pairing import in_label_folder
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.problems import Problems
from motes.utils.errors import MotesError

_YAML = (".yaml", ".yml")


class Found(NamedTuple):
    """A format's label files."""

    format: Format
    files: list[File]

    def __str__(self) -> str:
        more = f" and {len(self.files) - 3} more" if len(self.files) > 3 else ""
        return f"{self.format.name} ({', '.join('/'.join(file.parts) for file in self.files[:3])}{more})"


def find_labels(tree: Tree) -> Iterator[Found]:
    """Each file goes to the first format that finds it. A set of per-image files needs one that has an image."""
    taken: set[File] = set()
    for format in formats("read_labels"):
        files = format.files_in(tree)
        if format.per_image and tree.images:
            sets = (own for own in tree.label_sets(files) if any(tree.images_named(file.stem) for file in own))
            files = [file for own in sets for file in own]
        elif format.per_image:  # With no image at all, labels may stand alone.
            files = [file for file in files if in_label_folder(file)] or ([] if taken else files)
        if files:
            yield Found(format, files)
            taken.update(files)
            tree = tree.only(lambda file: file not in taken)


class LabelSearch:
    """Reads the labels of a folder, or those of one file.

    Attributes:
        tree: the files among which labels and images were sought.
        chosen_by: what decided which labels to read, if not all were: the user, or a file that describes the dataset.
    """

    def __init__(self, path: Path, problems: Problems, options: LabelOptions) -> None:
        self._path, self._problems, self._options = path, problems, options
        self.root = path if path.is_dir() else path.parent
        self.chosen_by: str | None = None
        # The images of one label file lie below its folder, or beside the `annotations` folder that it is in.
        parents = () if path.is_dir() or path.suffix.lower() in _YAML else path.absolute().parent.parts[:-3:-1]
        steps = next((up for up, part in enumerate(parents, 1) if part.lower() in ("annotations", "labels")), 0)
        top = path.absolute().parents[steps] if steps else self.root
        self.tree = Tree(top, deep=path.is_dir() or path.suffix.lower() not in _YAML)

    def read(self) -> list[Reading]:
        path, tree, options = self._path, self.tree, self._options
        named = [(given, FileLayer.find(given, self.root).file) for given in options.named_labels]
        if not path.is_dir() and any(file.resolve() != path.resolve() for _, file in named):
            raise MotesError(f"`labels` chooses among the labels of a folder, but {path} is one file")
        if named:
            self.chosen_by = "`labels`"
            own = [(replace(options, labels=given), file, rank) for rank, (given, file) in enumerate(named)]
            return [x._replace(rank=rank) for alone, file, rank in own for x in self._read_named(file, alone, True)]
        if not path.is_dir():
            self.chosen_by = "the file that was named"
            return self._read_named(path, options, asked=path.suffix.lower() not in _YAML)
        if (saved := File((), LABELLING_FILE)) in tree.files("json"):
            # It began as a copy of whatever labels were there.
            self.chosen_by = LABELLING_FILE
            return [self._read(Found(labelling.FORMATS[0], [saved]), options)]
        # A data.yaml describes YOLO's labels, which have neither fields nor points.
        if not options.label_field and not options.point_size and (config := data_yaml.find(tree)):
            self.chosen_by = config.name
            return self._read_named(config, options, asked=False)
        return self._read_all()

    def _read(self, found: Found, options: LabelOptions, asked: bool = False) -> Reading:
        assert found.format.read_labels
        builder = Builder(self.root, self._problems, options, asked, self.tree.outputs)
        return Reading(found.format.read_labels(self.tree, found.files, builder), found.format.per_image)

    def _read_all(self) -> list[Reading]:
        tree, options, ledger = self.tree, self._options, self._problems.ledger
        area = FileLayer.find(options.area, self.root) if options.area else None

        def is_area(file: File) -> bool:
            return area is not None and area.is_file(tree.path(file))

        def is_unlikely(found: Found) -> tuple[bool, bool, bool]:
            places = found.format.name == "vector" and all(is_area(x) or names_places(x.stem) for x in found.files)
            return bool(options.label_field) and not found.format.has_fields, places, found.format.last_resort

        everything = [x for found in find_labels(tree) if (x := self._without_outputs(found)).files]
        if not everything:
            # A lone table or JSON file is meant as the labels, and its reader can say what is wrong with it.
            lone = [x for x in tree.files("json", "csv") if not is_area(x) and tree.path(x) not in tree.outputs]
            return [self._read(self._in_file(lone[0]), options)] if len(lone) == 1 else []
        best = min(map(is_unlikely, everything))
        readings = [self._read(found, options) for found in everything if is_unlikely(found) == best]
        if options.point_size and any(reading.dataset.points for reading in readings):
            for reading in (reading for reading in readings if not reading.dataset.points):
                for file in {sample.label_file for sample in reading.dataset.samples if sample.label_file}:
                    ledger.leave_out(file, "no points, which `point_size` asks for")
            readings = [reading for reading in readings if reading.dataset.points]
        return readings

    def _without_outputs(self, found: Found) -> Found:
        """A folder of pre-labels stays if someone has corrected any of them."""
        tree = self.tree
        if not tree.outputs:
            return found
        own = [file for file in found.files if tree.path(file) not in tree.outputs]
        folders = {file.folder for file in own}
        return Found(found.format, [x for x in found.files if x.folder in folders] if found.format.per_image else own)

    def _in_file(self, file: File) -> Found:
        """If no format finds the file, the format of its suffix can say what is wrong with it."""
        alone = self.tree.only(file.__eq__)
        format = next((format for format in formats("read_labels") if format.files_in(alone)), None)
        if not (format := format or format_of_suffix(Path(file.name).suffix, "read_labels")):
            raise MotesError(f"{self.tree.path(file)} is not a dataset: name its folder (unpacked), or a label file")
        return Found(format, [file])

    def _read_named(self, path: Path, options: LabelOptions, asked: bool) -> list[Reading]:
        """If each image has a label file, one of those or their folder stands for the whole set, in every split."""
        tree = self.tree
        if not path.exists():
            found = [*filter(None, [data_yaml.find(tree)]), *find_labels(tree)]
            raise MotesError(f"{path} does not exist; {tree.root} holds {', '.join(map(str, found)) or 'no labels'}")
        if path.suffix.lower() in _YAML:
            builder = Builder(self.root, self._problems, options, asked, tree.outputs)
            return [Reading(data_yaml.read(tree, path, builder), per_image=True)]
        named = tree.reach(path)
        steps = tuple(filter(None, named.parts))
        if path.is_dir():
            sets = list(find_labels(tree.only(lambda file: file.folder[: len(steps)] == steps)))
        else:
            sets = [self._in_file(named)]
        if self._path.is_dir():
            sets = [self._whole_set(found) if found.format.per_image else found for found in sets]
        return [self._read(found, options, asked) for found in sets]

    def _whole_set(self, found: Found) -> Found:
        homes = set(map(self.tree.label_home, {file.folder for file in found.files}))
        nearby = self.tree.only(lambda file: self.tree.label_home(file.folder) in homes)
        return Found(found.format, found.format.files_in(nearby) or found.files)
