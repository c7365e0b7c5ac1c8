"""What the owner of a server decides."""

import math
from dataclasses import dataclass

from motes.utils.errors import MotesError

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8000


@dataclass(frozen=True)
class Limits:
    """What keeps a server's memory, disk and waiting times bounded.

    Attributes:
        megabytes: of a request's body.
        megapixels: of an image, both as it is stored and as the network sees it.
        requests: how many may be uploading, waiting or running at once.
        stall_seconds: how long an upload may pause.
    """

    megabytes: float = 100
    megapixels: float = 200
    requests: int = 64
    stall_seconds: float = 10

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < math.inf:
                raise MotesError(f"the limit on {name.replace('_', ' ')} must be a number above 0, not {value}")
