"""What DyFrFPN costs: against the paper's complex FFT, and as a share of a detector's inference time."""

import time
from functools import partial

import torch

from benchmarks.common import hardware, make_parser, network_seconds, print_table, seconds, settled
from motes.inference.backends.pytorch import TorchBackend
from motes.inference.backends.runtimes import onnx_engine
from motes.models.registry import PRESETS
from motes.models.to_onnx import forward_graph
from motes.nn.dyfrdet.dyfrfpn import DyFrFPN, DyFrFPNConfig
from motes.training.config import TrainConfig, apply_settings
from tests.nn import dyfrdet_equations as paper

MASKS = ("literal", "physical")
PYRAMIDS = {"dyfrdet": ((256,) * 4, 800), "mote-s": ((32, 64, 96), 640)}


def against_fft(options):
    """Each form gets maps in the layout and precision that it likes. Ours always includes its predictor."""
    device, repeats = options.device, 21 if options.device == "cuda" else 1 if options.quick else 3

    def row(name, mask):
        widths, side = PYRAMIDS[name]
        side //= 2 if options.quick and name == "dyfrdet" else 1
        maps = [torch.randn(1, c, side >> 2 + i, side >> 2 + i, device=device) for i, c in enumerate(widths)]
        block = DyFrFPN(widths, DyFrFPNConfig(band="dynamic", mask=mask)).to(device).eval().requires_grad_(False)
        edges = [both.unbind(1) for both in block.edges(maps)]
        own = [x.to(torch.float16 if x.is_cuda else x.dtype, memory_format=torch.channels_last) for x in maps]

        def literal(_):
            for x in maps:
                spectrum = torch.fft.fft2(x)
                alphas = paper.predict_edges(block.predictors[str(x.shape[1])], block.options, x, spectrum)
                paper.suppress(x, *alphas, 0.5, mask, spectrum)

        def filter_alone(_):
            for x, alphas in zip(maps, edges, strict=True):
                paper.suppress(x, *alphas, 0.5, mask)

        forms = lambda _: block(own), literal, filter_alone
        ours, *theirs = (1000 * network_seconds(form, (1, 1, 1, 1), device, repeats) for form in forms)
        return f"{name}, {side} px", mask, ours, theirs[0], theirs[0] / ours, theirs[1], theirs[1] / ours

    header = ["Pyramid", "Mask", "DyFrFPN (ms)", "Complex FFT (ms)", "Ratio", "FFT without predictor (ms)", "Ratio"]
    print_table("Frequency suppression", header, (row(name, mask) for name in PYRAMIDS for mask in MASKS))


def variant(preset, **settings):
    torch.manual_seed(0)
    return settled(apply_settings(settings, TrainConfig(), PRESETS[preset])[1].build(3, 10))


def on_torch(network, images):
    backend = TorchBackend(network, images.device)
    images = images.to(dtype=backend.dtype, memory_format=torch.channels_last)
    return lambda: backend.submit(images, 0.25)().scores.cpu()


def on_onnx_runtime(network, images):
    return partial(onnx_engine(forward_graph(network, 3)), images.numpy())


def from_inside(preset, images, repeats):
    """For each mask, the seconds outside the block and inside it, in one pass. On a CPU this has the least noise."""
    marks, results = [], []
    for mask in MASKS:
        network = variant(preset, band="dynamic", mask=mask)
        block = next(module for module in network.modules() if isinstance(module, DyFrFPN))
        for register in (block.register_forward_pre_hook, block.register_forward_hook):
            register(lambda *_: marks.append(time.perf_counter()))
        call, passes = on_torch(network, images), []
        for _ in range(repeats):
            marks.clear()
            total, inside = seconds(call), sum(marks[1::2]) - sum(marks[::2])
            passes.append([total - inside, inside])
        # Of two passes this takes the faster, and so leaves out the first, which warms up.
        results.append(torch.tensor(passes).median(0).values.tolist())
    return results


def by_difference(preset, images, repeats, runtime=on_torch):
    """The same, from networks with and without the block, which take turns."""
    networks = [variant(preset, band="none"), *(variant(preset, band="dynamic", mask=mask) for mask in MASKS)]
    calls = [runtime(network, images) for network in networks]
    plain, *others = torch.tensor([list(map(seconds, calls)) for _ in range(repeats)]).median(0).values.tolist()
    return [(plain, other - plain) for other in others]


def in_detectors(options):
    """From an image tensor to candidates, as prediction runs it."""
    on_cpu, side = options.device == "cpu", 320 if options.quick else 640

    def row(preset, width, height, repeats, runtime=None):
        images = torch.rand(1, 3, height, width, device=options.device)
        if on_cpu and not runtime:
            times = from_inside(preset, images, repeats)
        else:
            times = by_difference(preset, images, repeats if on_cpu else 41, runtime or on_torch)
        name = f"{preset}, {width} x {height}" + ", ONNX Runtime" * bool(runtime)
        return name, 1000 * times[0][0], *(100 * added / rest for rest, added in times)

    cases = [("mote-s", 640, 640, 7), ("mote-s", 1920, 1088, 2), *[("mote-s", 640, 640, 9, on_onnx_runtime)] * on_cpu]
    cases += [("dyfrdet-r18", side, side, 2), ("dyfrdet-r50", side, side, 1 if options.quick else 2)]
    header = ["Detector", "Without (ms)", "Literal mask adds (%)", "Physical mask adds (%)"]
    print_table("Inference", header, (row(*case) for case in cases))


if __name__ == "__main__":
    arguments = make_parser(__doc__, {"fft": against_fft, "detectors": in_detectors}).parse_args()
    print(hardware(arguments.device))
    for table in arguments.tables:
        table(arguments)
