"""Which devices torch can use. The check of each has the device's name."""

import importlib.util
import os
import platform
from functools import partial

from motes.health.checks import Checks, Passed, Skipped


def devices() -> Checks:
    if not importlib.util.find_spec("torch"):
        return {"torch": partial(_skip, "not installed, so only exported models can run")}
    import torch

    names = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    names += ["mps"] * torch.backends.mps.is_available()
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    checks = {"torch": partial(Passed, f"{torch.__version__}, built {build}")}
    checks |= {name: partial(_describe, name) for name in names}
    return checks if len(names) > 1 else checks | {"GPU": partial(_skip, "torch finds none")}


def _skip(reason: str) -> Passed:
    raise Skipped(reason)


def _describe(name: str) -> Passed:
    import torch

    from motes.nn.devices import choose_device, free_memory

    device = choose_device(name)
    if device.type == "cpu":
        kind = f"{platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
        return Passed(f"{kind}, {torch.get_num_threads()} threads of {os.cpu_count()}")
    free = f"{free_memory(device) / 2**30:.1f} GiB free"
    if device.type == "mps":
        return Passed(free)
    card = torch.cuda.get_device_properties(device)
    return Passed(f"{card.name}, capability {card.major}.{card.minor}, {free}, cuDNN {torch.backends.cudnn.version()}")
