"""Building blocks: tensors in, tensors out."""

from motes.nn.attention import C2PSA, AreaStage
from motes.nn.conv import SPPF, ConvNorm, Residual
from motes.nn.csp import CSP, Deep, Faster
from motes.nn.d2fm.encoder import D2FM, D2FMConfig, D2FMConv, dilation_maps
from motes.nn.dernet.der import DER
from motes.nn.dernet.difference import DEConv, RepCDC
from motes.nn.dernet.fdhead import FDHead, SpectralHaarGate
from motes.nn.dernet.haar import haar_dwt, haar_idwt
from motes.nn.dernet.lge import LGE, LGEW, log_gabor_filters
from motes.nn.dernet.wdg import WDG
from motes.nn.dernet.wtconv import WTConv
from motes.nn.dyfrdet.dyfrfpn import DyFrFPN, DyFrFPNConfig
from motes.nn.dyfrdet.ldm import LDM, ldm_loss
from motes.nn.folding import fold

__all__ = [
    "C2PSA",
    "CSP",
    "D2FM",
    "DER",
    "LDM",
    "LGE",
    "LGEW",
    "SPPF",
    "WDG",
    "AreaStage",
    "ConvNorm",
    "D2FMConfig",
    "D2FMConv",
    "DEConv",
    "Deep",
    "DyFrFPN",
    "DyFrFPNConfig",
    "FDHead",
    "Faster",
    "RepCDC",
    "Residual",
    "SpectralHaarGate",
    "WTConv",
    "dilation_maps",
    "fold",
    "haar_dwt",
    "haar_idwt",
    "ldm_loss",
    "log_gabor_filters",
]
