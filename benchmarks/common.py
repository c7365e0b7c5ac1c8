"""What the benchmarks share: options, tables, timing, and running a function in another interpreter.

The peers' interpreter imports this module too, so it needs only the standard library and torch.
"""

import argparse
import json
import os
import pkgutil
import platform
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# No peer or runtime may report usage, download or install anything.
OFFLINE = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


def make_parser(description, tables):
    """The options of every benchmark. `tables` maps the name of each table to the function that prints it."""

    def table(name):
        if name not in tables:
            raise ValueError(name)
        return tables[name]

    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    everything = list(tables.values())
    parser.add_argument("tables", nargs="*", type=table, default=everything, help=f"of {', '.join(tables)}")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON", help="has ultralytics, sahi and openvino")
    parser.add_argument("--quick", action="store_true", help="smaller inputs and fewer repeats")
    return parser


def data(name):
    """A dataset's folder within MOTES_DATA."""
    folder = Path(os.environ.get("MOTES_DATA", "."), name)
    if not folder.is_dir():
        sys.exit(f"set MOTES_DATA to the folder that holds {name}/")
    return folder.resolve()


def threads():
    import torch

    return torch.get_num_threads()


def hardware(device="cpu"):
    import torch

    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = re.search(r"model name\s*: (.*)", info)
    kind = torch.backends.cpu.get_cpu_capability() + (" with VNNI" if "vnni" in info else "")
    gpu = f"{torch.cuda.get_device_name()}; " if device == "cuda" else ""
    return f"{gpu}{name[1] if name else platform.machine()} ({kind}), {threads()} threads; torch {torch.__version__}"


def print_table(title, header, rows):
    """Print Markdown, each row as soon as it is measured. Floats get three figures, or are whole from 100 up."""

    def cell(value):
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"
        return "" if value is None else str(value)

    print(f"\n{title}\n\n| {' | '.join(header)} |\n|---|{'---:|' * (len(header) - 1)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(cell, row))} |", flush=True)


def seconds(function, repeats=1, warm_ups=0):
    """The median wall time of a call."""

    def once():
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return statistics.median([once() for _ in range(warm_ups + repeats)][warm_ups:])


def settled(network):
    """An untrained network whose norms have seen noise. Without that its maps fade to denormals, which are slow."""
    import torch

    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
    with torch.no_grad():
        network.train()(torch.rand(2, 3, 256, 256))
    return network.eval()


def network_seconds(function, shape, device, repeats):
    """One pass over a channels-last batch. On CUDA, in half precision and replayed as a graph."""
    import torch

    images = torch.rand(shape, device=device).contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        if device == "cpu":
            return seconds(lambda: function(images), repeats, warm_ups=2)
        images, graph, stream = images.half(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            seconds(lambda: function(images), 3)
        with torch.cuda.graph(graph, stream=stream):
            function(images)
        return seconds(lambda: (graph.replay(), torch.cuda.synchronize()), repeats, warm_ups=5)


class Interpreter:
    """Runs things in fresh processes of `python`, offline, in the scratch `folder`, with as many threads as here."""

    def __init__(self, python, folder):
        self.python, self.folder = os.path.abspath(python), Path(folder)  # noqa: PTH100 - a venv's python is a link
        paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        own = {"YOLO_CONFIG_DIR": str(folder), "OMP_NUM_THREADS": str(threads()), "PYTHONPATH": paths}
        self.environment = os.environ | OFFLINE | own

    def run(self, *command):
        """Run a command, and show its output only if it fails."""
        command = list(map(str, command))
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")

    def program(self, name, *arguments):
        """Run a program that is installed beside the interpreter, such as `yolo`."""
        self.run(Path(self.python).with_name(name), *arguments)

    def call(self, function, **arguments):
        """What `function`, named as "benchmarks.module:name", returns. Arguments and result travel as JSON."""
        self.run(self.python, "-m", "benchmarks.common", function, json.dumps(arguments, default=str))
        return json.loads((self.folder / "result.json").read_text())


def call_each(name, calls):
    return [pkgutil.resolve_name(name)(**arguments) for arguments in calls]


if __name__ == "__main__":
    Path("result.json").write_text(json.dumps(pkgutil.resolve_name(sys.argv[1])(**json.loads(sys.argv[2]))))
