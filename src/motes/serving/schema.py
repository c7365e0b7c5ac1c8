"""What clients send and get, as the OpenAPI description states it."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from motes.inference.config import MAX_SCALE, PredictConfig

# Below this nearly every cell of the network is a box of every class.
LOWEST_THRESHOLD = 0.001
Point = tuple[float, float]
Affine = tuple[float, float, float, float, float, float]


class Options(BaseModel):
    """Given in the query, or as the fields of a form."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    threshold: Annotated[float | None, Field(ge=LOWEST_THRESHOLD, le=1, description="The lowest score to keep.")] = None
    classes: Annotated[list[str], Field(description="Keep only these classes: a,b.")] = []
    scale: Annotated[float | None, Field(gt=0, le=MAX_SCALE, description="Enlarge the image by this.")] = None
    gsd: Annotated[float | None, Field(gt=0, description="Metres a pixel, if there is no georeference.")] = None
    name: Annotated[str, Field(max_length=1024, description="What to call the image. It is never opened.")] = "image"
    format: Annotated[Literal["json", "csv", "geojson"], Field(description="As `motes predict` writes them.")] = "json"
    preview: Annotated[bool, Field(description="Add the upright image to a JSON answer, for display.")] = False

    def over(self, defaults: PredictConfig) -> PredictConfig:
        classes = tuple(filter(None, map(str.strip, ",".join(self.classes).split(","))))
        return replace(
            defaults,
            threshold=self.threshold or defaults.threshold,
            scale=self.scale or defaults.scale,
            gsd=self.gsd or defaults.gsd,
            classes=classes or defaults.classes,
        )


class Detection(BaseModel):
    label: str
    score: float
    box: Annotated[tuple[float, float, float, float], Field(description="x1, y1, x2, y2 in the upright image.")]
    corners: Annotated[tuple[Point, Point, Point, Point] | None, Field(description="Of an oriented box.")] = None
    uncertainty: Annotated[float | None, Field(description="From 0 to 1, if the model gives one.")] = None
    runner_up: Annotated[bool, Field(description="A second guess at an object that has a better box.")] = False


class GeoreferenceSchema(BaseModel):
    transform: Annotated[Affine, Field(description="a to f, which put x, y at a x + b y + c, d x + e y + f.")]
    crs: Annotated[str, Field(description="As WKT.")]
    resolution: Annotated[float, Field(description="Metres a pixel.")]


class Answer(BaseModel):
    image: str
    width: int
    height: int
    counts: Annotated[dict[str, int], Field(description="The objects of each class, without second guesses.")]
    detections: Annotated[list[Detection], Field(description="Best first.")]
    georeference: GeoreferenceSchema | None = None
    preview: Annotated[str | None, Field(description="A JPEG as a data URL, which may be smaller.")] = None


class Class(BaseModel):
    name: str
    threshold: Annotated[float, Field(description="Tuned on validation.")]
    colour: Annotated[str, Field(description="As in drawings, #rrggbb.")]


class Model(BaseModel):
    name: str
    classes: list[Class]
    bands: int
    oriented: bool
    scores: Annotated[dict[str, float], Field(description="On validation, in percent, and the number of images.")]
    license: str
    threshold: Annotated[float | None, Field(description="The server's default, in place of the tuned ones.")]
    kept_classes: Annotated[list[str], Field(description="The classes that the server keeps by default.")]
    instance: Annotated[str, Field(description="Changes whenever the server starts, perhaps with another model.")]


class Health(BaseModel):
    status: Literal["ok"]
    requests: Annotated[int, Field(description="How many are uploading, waiting or running.")]
    limit: Annotated[int, Field(description="At this many, the next is answered 503.")]


class Refusal(BaseModel):
    detail: Annotated[str, Field(description="The cause, in one line.")]
