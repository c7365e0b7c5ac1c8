"""`motes serve` under load: python -m benchmarks.serving [--device cuda] [--quick]

32 clients post drone set photos for a minute, each as soon as it has its last answer, and share the machine with the
server. The yardstick is a warm detector streaming the same files, as in a long `motes predict`. Memory and CPU time are
read from /proc, so this needs Linux. MOTES_DATA holds the drone set, visdrone/.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import count
from pathlib import Path

import numpy as np

import motes
from benchmarks.common import data, hardware, make_parser, print_table, threads
from motes.io.images import find_images

CLIENTS = 32
# On a GPU half precision rounds differently in batches of another size.
AGREEMENT_PIXELS = {"cpu": 0.01, "cuda": 1.0}


@contextmanager
def running_server(options):
    """The process id and the address of a new `motes serve`."""
    command = [sys.executable, "-m", "motes", "serve", "--port", "0", "--device", options.device]
    command += ["--model", options.model] if options.model else []
    environment = os.environ | {"OMP_NUM_THREADS": str(threads())}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr:
                if address := re.search(r"serving on http://(\S+)", line):
                    break
                print(line, end="", file=sys.stderr)
            else:
                sys.exit("the server did not start")
            yield server.pid, address[1]
        finally:
            server.terminate()


def megabytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def cpu_seconds(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def ask(connection, route, body=None):
    connection.request("POST" if body else "GET", route, body)
    response = connection.getresponse()
    return response.status, response.read()


def streamed(options, photos):
    """Each photo's boxes, and the wall and CPU seconds that a photo takes."""
    detector, repeats = motes.load(options.model, options.device), 1 if options.device == "cpu" else 16
    warm_up = detector.stream(photos[:2] if options.device == "cpu" else photos)
    list(warm_up)
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range(repeats):
        boxes = [result.detections.boxes for result in detector.stream(photos)]
    done = repeats * len(photos)
    return boxes, (time.perf_counter() - wall) / done, (time.process_time() - cpu) / done


def served(pid, address, photos, seconds):
    """Each answer with its photo's position, wall and CPU seconds a photo, and the health route's time with memory."""
    bodies, turns = [photo.read_bytes() for photo in photos], count()
    began, cpu, answers, samples = time.perf_counter(), cpu_seconds(pid), [], []

    def client():
        with closing(HTTPConnection(address)) as connection:
            while time.perf_counter() < began + seconds:
                position = next(turns) % len(bodies)
                answers.append((position, *ask(connection, "/predict", bodies[position])))
        return time.perf_counter() - began

    with ThreadPoolExecutor(CLIENTS) as pool, closing(HTTPConnection(address)) as connection:
        clients = [pool.submit(client) for _ in range(CLIENTS)]
        while not all(client.done() for client in clients):
            asked = time.perf_counter()
            assert ask(connection, "/health")[0] == 200
            samples.append((time.perf_counter() - asked, megabytes(pid)))
            time.sleep(0.25)
    wall = max(client.result() for client in clients)
    return answers, wall / len(answers), (cpu_seconds(pid) - cpu) / len(answers), samples


def agrees(content, expected, within):
    found = np.reshape([row["box"] for row in json.loads(content)["detections"]], (-1, 4))
    return len(found) == len(expected) and all(abs(found - box).max(1).min() <= within for box in expected)


def load(options):
    every, wanted = find_images(data("visdrone") / "VisDrone2019-DET-val/images"), 8 if options.quick else 48
    photos, seconds = every[:: len(every) // wanted][:wanted], 2 if options.quick else 60
    boxes, wall, cpu = streamed(options, photos)
    with running_server(options) as (pid, address):
        answers, served_wall, served_cpu, samples = served(pid, address, photos, seconds)

    print_table(
        f"{len(photos)} drone photos, files or uploads to boxes. The target is 80%",
        ["", "predict", f"serve, {CLIENTS} clients for {seconds} s", "Percent"],
        [
            ("Images a second", 1 / wall, 1 / served_wall, 100 * wall / served_wall),
            ("Images a CPU second, clients aside", 1 / cpu, 1 / served_cpu, 100 * cpu / served_cpu),
        ],
    )
    waits, memory = zip(*samples, strict=True)
    quarters = [float(part.max()) for part in np.array_split(memory, 4)]
    print_table("The server's peak memory in each quarter of the run, in MB", ["1", "2", "3", "4"], [quarters])
    within = AGREEMENT_PIXELS[options.device]
    same = sum(status == 200 and agrees(content, boxes[position], within) for position, status, content in answers)
    print(f"\nAnswers by status: {dict(Counter(status for _, status, _ in answers))}")
    print(f"With the boxes of predict, to {within:g} px: {same} of {len(answers)}")
    print(f"The health route took {1000 * statistics.median(waits):.1f} ms, and at most {1000 * max(waits):.0f} ms")


def main():
    parser = make_parser(__doc__, {"load": load})
    parser.add_argument("--model", help="default: the bundled one")
    options = parser.parse_args()
    print(hardware(options.device))
    for table in options.tables:
        table(options)


if __name__ == "__main__":
    main()
