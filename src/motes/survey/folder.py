"""A sample's folder: its plan, the pictures of its patches, and the table of their checked counts."""

import logging
import os
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from motes.io.reader import Window
from motes.survey.design import inclusion_probabilities
from motes.survey.frame import Region, centres, object_size, piece_of
from motes.survey.pictures import Patch, save_pictures
from motes.survey.plan import MAX_PATCHES, Ground, Plan
from motes.survey.table import Key, PatchTable, Row, comparable
from motes.utils.errors import MotesError
from motes.utils.outputs import OutputFolder, claim_outputs

logger = logging.getLogger(__name__)

TABLE, PLAN, PICTURES = "patches.csv", "plan.npz", "patches"
DEFAULT_PATCHES = 40
_PATCH_SIDES = range(16, 4097)


@dataclass(frozen=True, eq=False)
class SampleFolder:
    """A folder that `motes.sample` wrote. The table is read afresh on each use, as the user may be editing it."""

    path: Path
    plan: Plan

    @staticmethod
    def is_at(path: str | os.PathLike[str]) -> bool:
        return Path(path, PLAN).is_file()

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Open the folder, or its table."""
        folder = Path(path).parent if Path(path).name == TABLE else Path(path)
        if not cls.is_at(folder):
            raise MotesError(f"{folder} is not a folder that `motes sample` wrote: it has no {PLAN}")
        return cls(folder, Plan.load(folder / PLAN))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.plan.classes

    @property
    def patches(self) -> list[Patch]:
        """Those drawn so far, in the order in which to check them."""
        return self._patches(0, len(self.rows(self.table())))

    @property
    def table_path(self) -> Path:
        return self.path / TABLE

    def table(self) -> PatchTable:
        return PatchTable.read(self.table_path, self.classes)

    def rows(self, table: PatchTable) -> list[Row | None]:
        """The table's row for each patch drawn so far, in their order, or None where the user deleted it."""
        positions: dict[Key, deque[int]] = defaultdict(deque)
        for position, patch in enumerate(self.plan.order.tolist()):
            positions[comparable(self._key(patch))].append(position)  # Two zones can cut out the same box.
        rows = {}
        for row in table.rows():
            if not positions.get(row.key):
                fault = "repeats an earlier row" if row.key in positions else "is no patch of this sample"
                raise MotesError(f"{table.path}, row {row.number}: {','.join(map(str, row.key))} {fault}")
            rows[positions[row.key].popleft()] = row
        return [rows.get(position) for position in range(max(rows, default=-1) + 1)]

    def counts(self) -> list[list[int] | None]:
        """Each patch's checked count of each class, or None unless it has them all."""
        filled = (row.counts if row else [None] for row in self.rows(self.table()))
        return [None if None in counts else [count or 0 for count in counts] for counts in filled]

    def fill(self, index: int, counts: Sequence[int] | None) -> None:
        """Write the counts of `patches[index]` into the table, or blank them."""
        table = self.table()
        row = self.rows(table)[index]
        table.fill(row.number if row else table.append(self._key(self.plan.order[index])), counts)
        table.save()

    def extend(self, patches: int) -> None:
        """Draw more patches. What has been checked stays as it is."""
        _check_number(patches)
        table = self.table()
        with claim_outputs(OutputFolder(self.path, "sample", resume=True)):
            self._draw(table, len(self.rows(table)), patches)
        table.save()  # Outside the claim, which guards edited files: the table is the user's, and only grows.

    def _draw(self, table: PatchTable, start: int, count: int) -> None:
        """Save the pictures of `count` patches from `start` on, and add their rows to `table`."""
        end = min(start + count, len(self.plan.order))
        if end < start + count:
            logger.warning("the sample is complete with %d patches, so %d were drawn", end, end - start)
        by_source = defaultdict(list)
        for patch, row in zip(self._patches(start, end), self.plan.order[start:end], strict=True):
            by_source[Path(self._ground(row).path)].append(patch)
            table.append(self._key(row))
        with ThreadPoolExecutor(min(os.process_cpu_count() or 1, 8)) as pool:
            list(pool.map(save_pictures, by_source, by_source.values()))

    def _ground(self, patch: int) -> Ground:
        return self.plan.grounds[int(self.plan.frame.regions[patch])]

    def _key(self, patch: int) -> Key:
        x1, y1, x2, y2 = self.plan.frame.boxes[patch].tolist()
        return self._ground(patch).image, x1, y1, x2, y2

    def _patches(self, start: int, end: int) -> list[Patch]:
        plan, frame = self.plan, self.plan.frame
        found, chances = replace(frame.detections, classes=self.classes), inclusion_probabilities(plan.sizes, end)
        margin = round(min(max(frame.side / 8, object_size(found)), frame.side))
        images = np.unique([ground.image for ground in plan.grounds], return_inverse=True)[1]
        found_in, points = images[frame.regions[frame.homes]], centres(found)
        patches = []
        for number, row in enumerate(plan.order[start:end].tolist(), start + 1):
            ground, box = self._ground(row), frame.boxes[row]
            low, high = np.maximum(box[:2] - margin, 0), np.minimum(box[2:] + margin, ground.size)
            near = np.flatnonzero(found_in == images[frame.regions[row]])
            near = near[((low <= points[near]) & (points[near] < high)).all(1)]
            outline = _rings(ground.area, box) if frame.areas[row] < (box[2:] - box[:2]).prod() else None
            window, name = Window(*low.tolist(), *(high - low).tolist()), f"{number:03}.jpg"
            files = self.path / PICTURES / name, self.path / PICTURES / "clean" / name
            chance = float(chances[row])
            patches.append(
                Patch(number, ground.image, tuple(box.tolist()), outline, chance, window, found[near], *files)
            )
        return patches


def _rings(area: str | None, box: np.ndarray) -> list[list[list[float]]]:
    import shapely

    parts = shapely.get_parts(piece_of(shapely.from_wkt(area), box))
    return [shapely.get_coordinates(ring).tolist() for ring in shapely.get_rings(parts)]


def _check_number(patches: int) -> None:
    if not 0 < patches <= MAX_PATCHES:
        raise MotesError(f"the number of patches must be from 1 to {MAX_PATCHES:,}, not {patches}")


def check_sample(patches: int, seed: int, patch_size: int | None) -> None:
    _check_number(patches)
    if seed < 0:
        raise MotesError(f"the seed must be 0 or more, not {seed}")
    if patch_size is not None and patch_size not in _PATCH_SIDES:
        raise MotesError(
            f"a patch's side must be from {_PATCH_SIDES[0]} to {_PATCH_SIDES[-1]} pixels, not {patch_size}"
        )


def draw_sample(
    regions: Sequence[Region],
    classes: Sequence[str],
    out: Path,
    patches: int = DEFAULT_PATCHES,
    seed: int = 0,
    patch_size: int | None = None,
) -> SampleFolder:
    """Cut `regions` into patches, draw some, and write a sample folder."""
    folder = SampleFolder(out, Plan.over(regions, classes, seed, patch_size, patches))
    table = PatchTable.new(folder.table_path, folder.classes)
    folder._draw(table, 0, patches)
    folder.plan.save(out / PLAN)
    table.save()
    return folder
