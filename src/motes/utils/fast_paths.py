"""The faster ways of computing that can fail on a given machine, and the one mechanism that guards them all.

On its first use on a device, a fast path is compared with the plain path, which needs only ordinary torch. An error or
a mismatch turns that fast path off on that device for the rest of the process, with one warning, and the caller takes
the plain path. The environment variable MOTES_PLAIN turns fast paths off beforehand.
"""

import logging
import math
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from motes.utils.device_errors import first_line, is_out_of_memory
from motes.utils.errors import MotesError, unknown

logger = logging.getLogger(__name__)

type Precision = Literal["float32", "float16", "bfloat16"]
type Tensors = Sequence[Any]  # Naming the tensor type would mean importing torch.

SWITCH = "MOTES_PLAIN"
# Held while a CUDA graph is captured, and by work on other threads that would break a capture.
CAPTURE_LOCK = threading.RLock()
FAST_PATHS: list[FastPath] = []


@dataclass(eq=False)
class FastPath:
    """One fast path, and what this process has learnt about it.

    Attributes:
        switch: its name in MOTES_PLAIN.
        description: what messages call it.
        faults: why it was turned off, by device.
        passed: the device and key of each comparison that it has passed.
    """

    switch: str
    description: str
    faults: dict[str, str] = field(default_factory=dict)
    passed: set[tuple[str, Hashable]] = field(default_factory=set)

    def __post_init__(self) -> None:
        FAST_PATHS.append(self)

    def is_wanted(self) -> bool:
        return self.switch not in switched_off()

    def works(self, device: object) -> bool:
        """Whether nothing has gone wrong with it so far."""
        return str(device) not in self.faults

    def is_on(self, device: object) -> bool:
        return self.is_wanted() and self.works(device)

    def turn_off(self, device: object, reason: str) -> None:
        if self.works(device):
            self.faults[str(device)] = reason
            logger.warning("continuing without %s on %s: %s", self.description, device, reason)

    @contextmanager
    def trying(self, device: object) -> Iterator[None]:
        """An error in this block turns the path off, and the code after the block runs.

        A user's mistake or a full memory says nothing about the path, and is left to the caller.
        """
        try:
            yield
        except Exception as error:  # Drivers and compilers raise errors of every type.
            if isinstance(error, MotesError) or is_out_of_memory(error):
                raise
            self.turn_off(device, f"{type(error).__name__}: {first_line(error)}")

    def proves(
        self,
        device: object,
        fast: Callable[[], Tensors],
        plain: Callable[[], Tensors],
        tolerance: float,
        key: Hashable = None,
    ) -> bool:
        """Whether `fast` gives what `plain` gives. If not, the path is turned off.

        Args:
            tolerance: the largest `relative_error` that rounding can explain.
            key: names the case, so that it is compared only once. Without a key it is compared at every call.
        """
        if not self.works(device) or (str(device), key) in self.passed:
            return self.works(device)
        expected = plain()
        with self.trying(device):
            error = relative_error(fast(), expected)
            if error > tolerance:
                mismatch = f"the results differ from the plain path's by {error:.0%}"
                self.turn_off(device, mismatch if math.isfinite(error) else "the results are not finite")
            elif key is not None:
                self.passed.add((str(device), key))
        return self.works(device)


HALF_PREDICTION = {name: FastPath("half", f"{name} in prediction") for name in ("float16", "bfloat16")}
HALF_TRAINING = {name: FastPath("half", f"{name} in training") for name in ("float16", "bfloat16")}
PREDICTION_GRAPHS = FastPath("graphs", "CUDA graphs in prediction")
TRAINING_GRAPHS = FastPath("graphs", "CUDA graphs in training")
CONV_KERNEL = FastPath("kernels", "the Triton kernel for convolutions")
D2FM_KERNELS = FastPath("kernels", "the Triton kernels for D2FM")
NMS_KERNEL = FastPath("kernels", "torchvision's NMS kernel")
COMPILATION = FastPath("compile", "torch.compile")
GPU_DECODING = FastPath("decoding", "GPU decoding of JPEG")
NCCL = FastPath("nccl", "NCCL")
_SWITCHES = tuple(dict.fromkeys(path.switch for path in FAST_PATHS))


def switched_off() -> Sequence[str]:
    """The fast paths that MOTES_PLAIN turns off: all of them with 1, or those that it names."""
    value = os.environ.get(SWITCH, "").strip().lower()
    if value in ("1", "true", "yes", "all"):
        return _SWITCHES
    names = [] if value in ("0", "false", "no") else value.replace(",", " ").split()
    for name in names:
        if name not in _SWITCHES:
            raise unknown(f"value of {SWITCH}", name, ["1", "0", *_SWITCHES])
    return names


def is_plain() -> bool:
    """Whether every fast path is switched off."""
    return set(switched_off()) == set(_SWITCHES)


def relative_error(found: Tensors, expected: Tensors) -> float:
    """The largest distance between a tensor and its expected value, as a fraction of the norm of that value.

    An expected value that is not finite is no evidence against the other, and is left out.
    """
    worst = 0.0
    for ours, theirs in zip(found, expected, strict=True):
        if ours.shape != theirs.shape:
            raise ValueError(f"a result has the shape {tuple(ours.shape)}, not {tuple(theirs.shape)}")
        ours, theirs = ours.detach().float().to(theirs.device), theirs.detach().float()
        distance, norm = float((ours - theirs).norm()), float(theirs.norm())
        if math.isfinite(norm):
            worst = max(worst, distance / (norm + 1e-6) if math.isfinite(distance) else math.inf)
    return worst
