"""A live video stream on loopback, as an IP camera serves it."""

import io
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import av


def transport_stream(frames, rate=25):
    """H.264 in MPEG-TS, as one piece of bytes for each frame."""
    buffer, ends = io.BytesIO(), [0]
    with av.open(buffer, "w", "mpegts", container_options={"flush_packets": "1"}) as container:
        stream = container.add_stream("h264", rate, options={"tune": "zerolatency", "crf": "12", "preset": "ultrafast"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            ends.append(buffer.tell())
    data = buffer.getvalue()
    return [data[start:end] for start, end in zip(ends[:-1], [*ends[1:-1], len(data)], strict=True)]


@contextmanager
def broadcast(*connections, pause=0.0, sized=False):
    """Serve each connection its pieces in turn, and later ones an error. Yields host:port and the requests' headers.

    A piece that is a function is called, so that a test can act in the middle of a stream.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(dict(self.headers))
            if len(requests) > len(connections):
                return self.send_error(404)
            pieces = connections[len(requests) - 1]
            self.send_response(200)
            if sized:
                self.send_header("Content-Length", str(sum(map(len, pieces))))
            self.end_headers()
            with suppress(ConnectionError):
                for piece in pieces:
                    piece() if callable(piece) else self.wfile.write(piece)
                    time.sleep(pause)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
