"""D2FM's speed and memory: python -m benchmarks.d2fm [TABLE...] [--device cuda]

blocks   the HierarchyEncoder's six blocks on three levels, beside a literal transcription of their equations
network  d2yolo11-s beside yolo11-s, on each runtime that prediction uses

Images are 640 px. On a GPU, training is in mixed precision and inference in float16.
"""

import functools

import torch

from benchmarks.common import hardware, make_parser, network_seconds, print_table, seconds, settled
from motes.inference.backends.pytorch import for_prediction
from motes.inference.backends.runtimes import onnx_engine
from motes.models.cost import folded_cost
from motes.models.registry import PRESETS
from motes.models.to_onnx import forward_graph
from motes.nn import D2FM, D2FMConv
from motes.training.gradients import training_dtype
from tests.nn import d2fm_equations
from tests.nn.checks import randomised


def blocks(options):
    device, on_gpu = torch.device(options.device), options.device == "cuda"
    batch, repeats = (16, 10) if on_gpu else (1, 1 if options.quick else 3)
    layers = [randomised(x) for x in D2FM([8]).modules() if isinstance(x, D2FMConv)]
    layers = [layer.to(device, memory_format=torch.channels_last) for layer in layers]
    dtype = training_dtype(device)
    work = [
        (layer, torch.randn(batch, side, side, layer.in_channels).to(device, dtype).permute(0, 3, 1, 2))
        for side in (80, 40, 20)
        for layer in layers
    ]

    def run(form, learn):
        with torch.autocast("cuda", dtype, enabled=on_gpu), torch.set_grad_enabled(learn):
            outputs = [form(layer, x.detach().requires_grad_(learn)) for layer, x in work]
        if learn:
            torch.autograd.backward(outputs, [x for _, x in work])
        if on_gpu:
            torch.cuda.synchronize()

    def measures(form):
        times = [1000 * seconds(functools.partial(run, form, learn), repeats, 1) for learn in (False, True)]
        return *times, (_peak_bytes if on_gpu else _kept_bytes)(functools.partial(run, form, True)) / 2**20

    names = "Inference, ms", "Forward and backward, ms", "Peak memory, MB" if on_gpu else "Kept for backward, MB"
    rows = zip(names, measures(d2fm_equations.d2fm), measures(D2FMConv.forward), strict=True)
    title = f"D2FM's blocks, batch {batch}. {hardware(options.device)}"
    print_table(title, ["", "Transcription", "Motes", "Ratio"], ([*row, row[1] / row[2]] for row in rows))


def _peak_bytes(function):
    """On the GPU, beyond what is held before the call."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    function()
    return torch.cuda.max_memory_allocated() - before


def _kept_bytes(function):
    sizes = {}

    def note(tensor):
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        function()
    return sum(sizes.values())


def network(options):
    on_gpu, repeats = options.device == "cuda", 2 if options.quick else 7

    def measures(name):
        built = settled(PRESETS[name].build(3, 80))
        parameters, gflops = folded_cost(built)
        scan = for_prediction(built, torch.device(options.device)).scan
        found = {"Parameters, millions": parameters / 1e6, "GFLOPs": gflops}
        for batch in (1, 16) if on_gpu else (1,):
            taken = network_seconds(scan, (batch, 3, 640, 640), options.device, repeats)
            found[f"torch, batch {batch}, ms"] = 1000 * taken
        if not on_gpu:
            run = functools.partial(onnx_engine(forward_graph(built, 3)), torch.rand(1, 3, 640, 640).numpy())
            found["ONNX Runtime, ms"] = 1000 * seconds(run, repeats, 1)
        return found

    plain, encoded = measures("yolo11-s"), measures("d2yolo11-s")
    rows = ((name, plain[name], encoded[name], encoded[name] / plain[name]) for name in plain)
    print_table(f"Folded, 80 classes. {hardware(options.device)}", ["", "yolo11-s", "d2yolo11-s", "Ratio"], rows)


if __name__ == "__main__":
    options = make_parser(__doc__, {table.__name__: table for table in (blocks, network)}).parse_args()
    for table in options.tables:
        table(options)
