"""DERNet's three blocks as optional plug-ins for any base detector (DERNet, Tables 2 and 11)."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from motes.nn import LGE, LGEW, WDG, SpectralHaarGate


@dataclass(frozen=True)
class Plugins:
    """Which plug-ins are on. A base detector calls these methods at each place where one can go.

    Attributes:
        wdg: Wavelet-Difference Gates replace bottlenecks of the backbone.
        lge: Log-Gabor Enhancers filter maps of the neck.
        fdhead: high-frequency energy gates the boxes of the finest level, in an `FDHead` or the detector's own head.
    """

    wdg: bool = False
    lge: bool = False
    fdhead: bool = False

    def bottleneck(self, own: Callable[[int], nn.Module]) -> Callable[[int], nn.Module]:
        """The constructor of a block that keeps a given width: `WDG`, or the base detector's `own`."""
        return WDG if self.wdg else own

    def enhancer(self, channels: int, wavelet: bool = False) -> nn.Module:
        """An `LGE` or nothing. The paper takes the `wavelet` variant on the map at stride 4."""
        return (LGEW if wavelet else LGE)(channels) if self.lge else nn.Identity()

    def gate(self, channels: int) -> nn.Module:
        """FDHead's `SpectralHaarGate` or nothing, for a base detector that keeps its own head."""
        return SpectralHaarGate(channels) if self.fdhead else nn.Identity()


ALL_PLUGINS = Plugins(wdg=True, lge=True, fdhead=True)
