"""The layers of any network, found by watching it run, and what each of them costs.

A layer is an outermost module that returns one tensor. A module that returns several, as a backbone or a pyramid
does, is a group, and is opened.
"""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

T = TypeVar("T")
_MOST_RUNS, _ENOUGH_SECONDS = 7, 1.0


@dataclass(frozen=True)
class NetworkOutline:
    """A network's layers and groups by name, in the order in which they first finish. The network itself is "".

    Attributes:
        shapes: of the tensors that each returns, over all its calls.
        pyramid: the last group with weights that returns only maps, each of another stride: what the head reads.
    """

    shapes: dict[str, list[torch.Size]]
    groups: frozenset[str]
    pyramid: str | None

    @property
    def layers(self) -> list[str]:
        return [name for name in self.shapes if name not in self.groups]


@dataclass(frozen=True)
class LayerCost:
    """One layer over all its calls, or what a group does outside its layers. `output` is the first call's shape."""

    name: str
    kind: str
    output: tuple[int, ...] | None
    parameters: int
    gflops: float
    milliseconds: float


class Cut(NamedTuple):
    """Maps (C, H, W) in float32 on the CPU, without the cells that lie wholly in the padding.

    The last cells may overhang, so `reach` gives the maps' height and width as multiples of the picture's.
    """

    stride: int
    maps: Tensor
    reach: tuple[float, float]


class Frame(NamedTuple):
    """The height and width of a network's input, and of the picture in its top left corner."""

    padded: Sequence[int]
    filled: Sequence[int]

    def stride_of(self, shape: Sequence[int]) -> int | None:
        """The stride at which a tensor covers the input. None for what is no map, such as tokens or crops of boxes."""
        if len(shape) != 4 or shape[0] != 1 or not shape[2]:
            return None
        stride = 2 ** max(0, round(math.log2(self.padded[0] / shape[2])))
        return stride if [math.ceil(side / stride) for side in self.padded] == list(shape[2:]) else None

    def cut(self, values: Tensor) -> Cut | None:
        if not (stride := self.stride_of(values.shape)) or not values.is_floating_point():
            return None
        height, width = (math.ceil(side / stride) for side in self.filled)
        # Always a copy, as the next layer may work in place.
        maps = values[0, :, :height, :width].to("cpu", torch.float32, copy=True, memory_format=torch.contiguous_format)
        return Cut(stride, maps, (height * stride / self.filled[0], width * stride / self.filled[1]))


def tensors_in(value: object) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    inner = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return [tensor for part in inner for tensor in tensors_in(part)]


@contextmanager
def watching(
    network: nn.Module,
    names: Iterable[str],
    *,
    enter: Callable[[str, Any], None] | None = None,
    leave: Callable[[str, Any], None] | None = None,
) -> Iterator[None]:
    """Call `enter` with the name and the inputs of each of these modules as it starts, and `leave` with its output."""
    with ExitStack() as hooks:
        for name in names:
            module = network.get_submodule(name)
            if enter:
                hooks.enter_context(module.register_forward_pre_hook(partial(_pass_last, enter, name)))
            if leave:
                hooks.enter_context(module.register_forward_hook(partial(_pass_last, leave, name)))
        yield


def _pass_last(listener: Callable[[str, Any], None], name: str, *arguments: object) -> None:
    listener(name, arguments[-1])


@torch.no_grad()
def outline(network: nn.Module, images: Tensor) -> NetworkOutline:
    running: list[str] = []
    calls: list[tuple[str, set[str], list[torch.Size]]] = []

    def leave(name: str, output: object) -> None:
        running.pop()
        calls.append((name, set(running), [x.shape for x in tensors_in(output)]))

    names = [name for name, module in network.named_modules() if not isinstance(module, nn.Identity)]
    with watching(network, names, enter=lambda name, _: running.append(name), leave=leave):
        network(images)
    groups = {"", *(name for name, _, outputs in calls if len(outputs) != 1)}
    shapes: dict[str, list[torch.Size]] = {}
    pyramid, frame = None, Frame(images.shape[2:], images.shape[2:])
    for name, callers, outputs in calls:
        if callers <= groups:
            shapes.setdefault(name, []).extend(outputs)
            strides = set(map(frame.stride_of, outputs)) - {None}
            if len(strides) == len(outputs) > 1 and network.get_submodule(name).state_dict():
                pyramid = name
    return NetworkOutline(shapes, frozenset(groups & shapes.keys()), pyramid)


@torch.no_grad()
def layer_costs(network: nn.Module, images: Tensor, parts: NetworkOutline, kinds: Mapping[str, str]) -> list[LayerCost]:
    """Rows that add up to the whole of one forward pass. `kinds` names the modules' classes as before any folding."""
    parameters: dict[str, int] = defaultdict(int)
    for name, parameter in network.named_parameters():
        while name not in parts.shapes:
            name = name.rpartition(".")[0]
        parameters[name] += parameter.numel()
    # The counter knows the plain form of every operation, but not each device's fused ones.
    hollow = copy.deepcopy(network).to("meta", torch.float32)
    with FlopCounterMode(display=False) as counter:
        flops = _charge(hollow, images.to("meta", torch.float32), parts.shapes, counter.get_total_flops)

    # Groups that only pass maps along get no row. Their time goes to the group around them.
    names = [name for name in parts.shapes if name not in parts.groups or not name or parameters[name] or flops[name]]
    runs = repeated(lambda: _charge(network, images, names, clock(images.device)))
    rows = []
    for name in names:
        whole = name not in parts.groups
        rows.append(
            LayerCost(
                name if whole else f"{name} (rest)".strip(),
                kinds.get(name) or type(network.get_submodule(name)).__name__,
                tuple(parts.shapes[name][0][1:]) if whole else None,
                parameters[name],
                flops[name] / 1e9,
                min(run[name] for run in runs),
            )
        )
    return rows


def _charge(network: nn.Module, images: Tensor, names: Iterable[str], meter: Callable[[], float]) -> dict[str, float]:
    """Run the network, and charge each advance of `meter` to the innermost of `names` that is running."""
    charged: dict[str, float] = defaultdict(float)
    running, last = [""], meter()

    def settle(name: str) -> None:
        nonlocal last
        before, last = last, meter()
        charged[name] += last - before

    def enter(name: str, _: object) -> None:
        settle(running[-1])
        running.append(name)

    with watching(network, names, enter=enter, leave=lambda *_: settle(running.pop())):
        last = meter()
        network(images)
    return charged


def clock(device: torch.device) -> Callable[[], float]:
    """Tells the time in milliseconds, once `device` has done what is queued."""

    def now() -> float:
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return 1000 * time.perf_counter()

    return now


def repeated[T](measure: Callable[[], T]) -> list[T]:
    """The results of several runs, fewer if they are slow. Other work only ever adds time, so take the least."""
    end, results = time.perf_counter() + _ENOUGH_SECONDS, [measure()]
    while len(results) < _MOST_RUNS and time.perf_counter() < end:
        results.append(measure())
    return results
