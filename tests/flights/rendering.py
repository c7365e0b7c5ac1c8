"""Survey flights rendered over a known scene. The geometry here shares no code with `motes.flights`."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image
from pyproj import Transformer
from scipy.spatial.transform import Rotation

from motes.geometry.detections import Detections
from motes.io.prediction import Prediction

# The scene's south-west corner, at the edge of a UTM zone, where the grid's north is far from true north.
TO_DEGREES = Transformer.from_crs("+proj=aeqd +lon_0=11.9 +lat_0=55 +datum=WGS84", "EPSG:4326", always_xy=True)


def texture(size, seed=0):
    """(H, W, 3) ground with detail at several scales, and no pixel brighter than 115."""
    random = np.random.default_rng(seed)
    layers = [random.normal(size=(size[1] // step + 2, size[0] // step + 2)).astype(np.float32) for step in (3, 9, 27)]
    grey = sum(cv2.resize(layer, size, interpolation=cv2.INTER_CUBIC) for layer in layers)
    return np.dstack([np.clip(60 + 16 * grey, 0, 115).astype(np.uint8)] * 3)


def colonies(extent, length, groups, members, seed=0):
    """(N, 4) square boxes in pixels, in tight groups whose neighbours are one to one and a half lengths apart."""
    random, centres = np.random.default_rng(seed), np.zeros((0, 2))
    for start in random.uniform(2 * length, np.subtract(extent, 2 * length), (groups, 2)):
        group = [start]
        for _ in range(members * 6):
            angle = random.uniform(0, 2 * np.pi)
            step = np.array([np.cos(angle), np.sin(angle)])
            centre = group[random.integers(len(group))] + step / abs(step).max() * length * random.uniform(2, 2.5)
            inside = (centre > length).all() and (centre < np.subtract(extent, length)).all()
            if len(group) <= members and inside and (abs(centres - centre).max(axis=1) >= 2 * length).all():
                group.append(centre)
                centres = np.vstack([centres, centre])
    return np.hstack([centres, centres + length]).round() - length // 2


def small_scene():
    """Ground for a dozen photos, and the boxes of the white objects that are painted on it."""
    scene, boxes = texture((780, 700)), colonies((780, 700), 8, 8, 16)
    for x1, y1, x2, y2 in boxes.astype(int):
        scene[y1:y2, x1:x2] = 255
    return scene, boxes


def save_photo(path, pixels, longitude, latitude, xmp="", focal_35mm=24, time=None, altitude=None, orientation=1):
    def sexagesimal(degrees):
        return float(int(abs(degrees))), float(int(abs(degrees) * 60 % 60)), round(abs(degrees) * 3600 % 60, 5)

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.IFD.GPSInfo] = {
        ExifTags.GPS.GPSLatitudeRef: "NS"[int(latitude < 0)],
        ExifTags.GPS.GPSLatitude: sexagesimal(latitude),
        ExifTags.GPS.GPSLongitudeRef: "EW"[int(longitude < 0)],
        ExifTags.GPS.GPSLongitude: sexagesimal(longitude),
    } | ({} if altitude is None else {ExifTags.GPS.GPSAltitude: float(altitude)})
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: focal_35mm} | (
        {ExifTags.Base.DateTimeOriginal: f"{time:%Y:%m:%d %H:%M:%S}"} if time else {}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=90, exif=exif, xmp=f"<rdf:Description {xmp}</rdf:Description>".encode())
    return path


def dji(height, yaw, pitch, roll=0.0):
    names = "RelativeAltitude", "GimbalYawDegree", "GimbalPitchDegree", "GimbalRollDegree"
    return (
        " ".join(f'drone-dji:{name}="{x:+.2f}"' for name, x in zip(names, (height, yaw, pitch, roll), strict=True))
        + ">"
    )


@dataclass
class Rendered:
    """Perfect `predictions`, the scene's object that each box shows, and the objects' longitudes and latitudes."""

    predictions: list[Prediction]
    truth: list[np.ndarray]
    degrees: np.ndarray

    @property
    def count(self):
        return len(np.unique(np.hstack(self.truth)))


def fly(
    folder: Path,
    scene,
    boxes,
    *,
    metres=0.1,
    size=(480, 360),
    overlap=0.7,
    gps=3.0,
    heading=5.0,
    pitch=-90.0,
    relief=0.0,
    distortion=0.0,
    ground=0.0,
    seed=0,
    start=datetime(2026, 6, 1, 10),
    xmp=dji,
):
    """Fly to and fro over `scene`, whose pixels are `metres` wide, and photograph it at about that resolution.

    Args:
        boxes: (N, 4) of the objects, in the scene's pixels.
        gps, heading: the standard errors of each photo's tags, in metres on each axis and in degrees. Height is also
            out by 0.5 m, tilt by 1 degree and the focal length by 2%.
        relief: the height of the hills, in metres.
        ground: how far the ground lies below the take-off point, in metres.
    """
    random, (width, height) = np.random.default_rng(seed), size
    focal = 24 * np.hypot(*size) / np.hypot(36, 24) * 1.02
    above, top = focal * metres, len(scene) * metres

    def elevation(east, north):
        return relief / 2 * np.sin(east / 19) * np.cos(north / 23)

    def lens(offsets):
        return 1 + distortion * (offsets**2).sum(-1, keepdims=True) / (np.hypot(*size) / 2) ** 2

    corners = np.asarray(boxes, float)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] * (metres, -metres) + (0, top)
    centres = corners.mean(axis=1)
    corners = np.dstack([corners, elevation(*corners.transpose(2, 0, 1))])
    # A grid of rays, an eighth as fine as the photo's pixels.
    grid = np.dstack(np.meshgrid(*((np.arange(-1, side // 8 + 1) + 0.5) * 8 - side / 2 for side in size)))
    grid = np.dstack([grid * lens(grid), np.full(grid.shape[:2], focal)])
    easts = np.arange(width / 2, scene.shape[1] - width / 2 + 1, width * (1 - overlap)) * metres
    norths = np.arange(height / 2, len(scene) - height / 2 + 1, height * (1 - overlap)) * metres
    rendered = Rendered([], [], np.column_stack(TO_DEGREES.transform(*centres.T)))
    for strip, east in enumerate(easts):
        for north in norths[:: (-1) ** strip]:
            angles = np.array([180 * (strip % 2), pitch, 0]) + random.normal(0, (3, 1, 1))
            # Columns: the image's right, down and forward, in east, north and up.
            body = Rotation.from_euler("ZYX", angles, degrees=True).as_matrix()
            axes = (body[[1, 0, 2]] * [[1], [1], [-1]])[:, [1, 2, 0]]
            position = np.array([east, north - (-1) ** strip * above / np.tan(np.radians(-pitch)), above])
            position += random.normal(0, 0.3, 3)
            rays, level = grid @ axes.T, np.zeros(grid.shape[:2])
            for _ in range(8 if relief else 1):
                hits = position[:2] + rays[..., :2] * ((level - position[2]) / rays[..., 2])[..., None]
                level = elevation(hits[..., 0], hits[..., 1])
            lookup = cv2.resize((((hits - (0, top)) / (metres, -metres)) - 0.5).astype(np.float32), None, fx=8, fy=8)
            pixels = cv2.remap(scene, lookup[8:-8, 8:-8], None, cv2.INTER_LINEAR)

            near = np.flatnonzero(np.linalg.norm(centres - (east, north), axis=1) < 3 * above)
            towards = (corners[near] - position) @ axes
            ideal = offsets = focal * towards[..., :2] / np.maximum(towards[..., 2:], 1e-3)
            for _ in range(10):
                offsets = ideal / lens(np.clip(offsets, -width, width) * (abs(ideal) < width).all(-1, keepdims=True))
            whole = np.hstack([offsets.min(axis=1), offsets.max(axis=1)]) + np.tile(size, 2) / 2
            found = np.clip(whole, 0, np.tile(size, 2))
            shown = (found[:, 2:] - found[:, :2]).prod(axis=1) > 0.4 * (whole[:, 2:] - whole[:, :2]).prod(axis=1)

            number = len(rendered.truth)
            path = save_photo(
                folder / f"{number:04}.jpg",
                pixels,
                *TO_DEGREES.transform(*(position[:2] + random.normal(0, gps, 2))),
                xmp(position[2] - ground + random.normal(0, 0.5), angles[0] + random.normal(0, heading), pitch),
                time=start + timedelta(seconds=2 * number),
                altitude=100 + position[2],
            )
            ones = np.ones(shown.sum())
            detections = Detections(found[shown].astype(np.float32), 0.8 * ones, 0 * ones.astype(int), ("thing",))
            rendered.predictions.append(Prediction(path.name, size, detections, path))
            rendered.truth.append(near[shown])
    return rendered
