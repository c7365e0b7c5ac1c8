"""Small image files, written by other tools than those under test wherever there is a choice."""

import threading
import warnings
from contextlib import contextmanager
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
from PIL import Image

# How a camera stores an upright picture under each orientation.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def noise(height=48, width=64, bands=3, dtype=np.uint8):
    return np.random.default_rng(0).integers(1, np.iinfo(dtype).max, (height, width, bands), dtype)


def smooth(height=96, width=128):
    return np.array(Image.fromarray(noise(6, 8)).resize((width, height), Image.Resampling.BICUBIC))


def affine(origin, degrees, pixel):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    from rasterio import Affine

    return Affine(cos * pixel[0], -sin * pixel[1], origin[0], sin * pixel[0], cos * pixel[1], origin[1])


def save_turned(path, values, orientation, **options):
    image, exif = Image.fromarray(values), Image.Exif()
    exif[0x0112] = orientation
    (image.transpose(STORED[orientation]) if orientation in STORED else image).save(path, exif=exif, **options)
    return path


def save_raster(path, values, then=None, driver="GTiff", **options):
    import rasterio

    height, width, count = values.shape
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with rasterio.open(path, "w", driver, width, height, count, dtype=values.dtype, **options) as out:
            out.write(values.transpose(2, 0, 1))
            if then:
                then(out)
    return path


def save_video(path, frames, rate=Fraction(25), codec="h264", prepare=None, **options):
    import av

    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate, options={"crf": "10", "preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        if prepare:
            prepare(stream)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode(None))
    return path


def save_timed_video(path, frames, milliseconds):
    """A video of varying frame rate."""
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", 10, options={"crf": "10", "preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for pixels, time in zip(frames, milliseconds, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second).mean()


@contextmanager
def watched_server():
    """The address of a server on this machine, and the list of paths that were asked of it."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response_only(404)
            self.end_headers()

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()
