"""The routes of the labelling page. They are private to it, and may change with any release."""

import json
import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from motes.counting.counts import CountTable, counted
from motes.datasets.dataset import ANY_CLASS
from motes.datasets.parsing.boxes import check_box
from motes.labelling.assisted import AssistedProject
from motes.labelling.checking import SampleProject
from motes.labelling.labels import DEFAULT_POINT_SIZE, Box, Changes, LabelClass
from motes.labelling.project import Place, Project
from motes.labelling.tiles import Display
from motes.results.files import write_predictions
from motes.serving.guards import BoundedBodies, OwnPagesOnly
from motes.serving.pages import add_page
from motes.serving.settings import Limits
from motes.utils.errors import ImageError, MotesError

_TABLE_ROWS = 1000
_RESULT_FORMATS = {"boxes.csv": "csv", "boxes.json": "coco", "boxes.geojson": "geojson"}


class _Body(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Edit(_Body):
    id: str
    image: str
    changes: Changes

    @field_validator("changes")
    @classmethod
    def _check_marks(cls, changes: Changes) -> Changes:
        for mark in filter(None, changes.values()):
            check_box(*mark.box)
            if mark.kind == "object" and mark.label < 0 and not (mark.label == ANY_CLASS and mark.ignored):
                raise ValueError("an object needs a class")
        return changes


class Patch(_Body):
    image: str
    patch: Box

    def place_in(self, project: Project) -> Place:
        (x1, y1, x2, y2), (width, height) = self.patch, project.labels_of(self.image).size
        if not (0 <= x1 <= x2 - 1 < width and 0 <= y1 <= y2 - 1 < height):
            raise MotesError("that patch lies outside the image")
        return Place(self.image, self.patch)


class ClassChange(_Body):
    id: int | None = Field(None, ge=0)
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
    point_size: float = Field(DEFAULT_POINT_SIZE, ge=1, le=10_000)


class TileQuery(_Body):
    image: str
    level: int = Field(ge=0, le=30)
    column: int = Field(ge=0)
    row: int = Field(ge=0)
    bands: list[Annotated[int, Field(ge=0)]] = []
    contrast: float = 1.0
    brightness: float = 0.0


def create_app(project: Project) -> FastAPI:
    def same_project(request: Request) -> None:
        """A tab that was opened on another folder, at the same address, must not change this one."""
        if request.method != "GET" and request.headers.get("x-motes-project") != project.id:
            raise HTTPException(409, "this address now serves another folder: reload the page")

    routes = APIRouter(prefix="/api", dependencies=[Depends(same_project)])
    _add_editing(routes, project)
    if isinstance(project, AssistedProject):
        _add_classes(routes, project)
        _add_training(routes, project)
        _add_counting(routes, project)
    elif isinstance(project, SampleProject):
        _add_estimates(routes, project)

    app = FastAPI(openapi_url=None)
    app.include_router(routes)
    add_page(app, Path(__file__).with_name("page"))

    def refuse(status: int, message: object) -> Response:
        return _json({"detail": str(message)}, status)

    # The page gives up on an edit only after 404 or 422. It sends it again after any other answer.
    app.exception_handler(ImageError)(lambda _, error: refuse(404, error))
    app.exception_handler(RequestValidationError)(lambda _, error: refuse(422, error.errors()[0]["msg"]))
    app.exception_handler(MotesError)(lambda _, error: refuse(400, error))
    app.exception_handler(OSError)(lambda _, error: refuse(503, error))
    app.add_middleware(OwnPagesOnly, names=())
    app.add_middleware(BoundedBodies, limits=Limits())
    return app


def _json(content: Any, status: int = 200) -> Response:
    """Many times faster than FastAPI's own encoding of plain values, which counts with 10,000 marks."""
    return Response(json.dumps(content), status, {"Cache-Control": "no-store"}, JSONResponse.media_type)


def _add_editing(routes: APIRouter, project: Project) -> None:
    @routes.get("/state")
    def state(image: str = "") -> Response:
        return _json(project.state(image))

    @routes.get("/images")
    def images(search: str = "") -> Response:
        return _json(project.search(search))

    @routes.get("/image")
    def image(name: str) -> Response:
        return _json(project.describe(name))

    @routes.get("/tile")
    def tile(query: Annotated[TileQuery, Query()]) -> Response:
        display = Display(tuple(query.bands), query.contrast, query.brightness)
        content = project.open(query.image).tile(query.level, query.column, query.row, display)
        # The page puts the version of the image's file into the address.
        return Response(content, headers={"Cache-Control": "private, max-age=86400"}, media_type="image/jpeg")

    @routes.post("/edits")
    def edits(edit: Edit) -> Response:
        return _json(project.edit(edit.id, edit.image, edit.changes))

    @routes.post("/next")
    def next_place(skip: Annotated[Patch | None, Body(embed=True)] = None) -> Response:
        place = project.next_place(skip.place_in(project) if skip else None)
        return _json(place and place._asdict())

    @routes.post("/suggestions")
    def suggestions(patch: Patch) -> Response:
        return _json(project.suggestions(patch.place_in(project)))


def _add_classes(routes: APIRouter, project: Project) -> None:
    @routes.post("/classes")
    def set_class(change: ClassChange) -> int:
        return project.store.set_class(change.id, LabelClass(change.name, change.point_size))

    @routes.post("/classes/remove")
    def remove_class(id: Annotated[int, Body(embed=True)]) -> None:
        project.store.remove_class(id)

    @routes.post("/patch-size")
    def set_patch_size(side: Annotated[int, Body(embed=True, ge=128, le=8192)]) -> None:
        project.store.set_patch_size(side)


def _add_training(routes: APIRouter, project: AssistedProject) -> None:
    @routes.post("/train")
    def train(seconds: Annotated[float, Body(embed=True, ge=1, le=86_400)]) -> None:
        project.train(seconds)

    @routes.post("/stop")
    def stop() -> None:
        project.jobs.stop()

    @routes.get("/model.safetensors")
    def model() -> Response:
        if not project.model_file.exists():
            raise MotesError("no model has been trained in this folder yet")
        return FileResponse(project.inside(project.model_file), headers={"Cache-Control": "no-store"})


def _add_counting(routes: APIRouter, project: AssistedProject) -> None:
    @routes.post("/count")
    def count() -> None:
        project.count()

    @routes.get("/counts")
    def counts() -> Response:
        classes = [each.name for each in project.store.labels.classes.values()]
        rows: list[dict[str, Any]] = []
        totals, left_out = np.zeros(len(classes), int), dict.fromkeys(project.paths)
        for prediction, finished in project.results():
            found = np.bincount(prediction.detections.labels, minlength=len(classes))
            rows.append({"image": prediction.name, "counts": found.tolist(), "finished": finished})
            totals += found
            del left_out[prediction.name]
        table = {"classes": classes, "totals": totals.tolist(), "images": len(rows), "rows": rows[:_TABLE_ROWS]}
        mapped = bool(rows) and project.open(rows[0]["image"]).reader.georeference is not None
        notes = {"left_out": list(left_out), "georeferenced": mapped, "merging_command": project.merging_command()}
        return _json(table | notes)

    @routes.get("/results/{name}")
    def results(name: Literal["counts.csv", "boxes.csv", "boxes.json", "boxes.geojson"]) -> Response:
        classes = project.store.labels.classes
        names = [each.name for each in classes.values()]
        predictions = (prediction for prediction, _ in project.results(name == "boxes.geojson"))
        with tempfile.TemporaryDirectory(prefix="motes-") as folder:
            out = Path(folder, name)
            if name in _RESULT_FORMATS:
                write_predictions(predictions, out, _RESULT_FORMATS[name], names, list(classes))
            else:
                list(counted(predictions, CountTable(out, names), framed=False))
            return Response(out.read_bytes(), headers={"Cache-Control": "no-store"})


def _add_estimates(routes: APIRouter, project: SampleProject) -> None:
    @routes.get("/estimate")
    def estimate() -> Response:
        return _json(project.estimates())

    @routes.post("/extend")
    def extend(patches: Annotated[int, Body(embed=True)]) -> None:
        project.extend(patches)
