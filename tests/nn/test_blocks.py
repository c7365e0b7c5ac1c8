"""Every block against its equations: values, gradients and the folded form."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from motes.nn import C2PSA, CSP, LGE, LGEW, WDG, DEConv, Deep, Faster, FDHead, RepCDC, SpectralHaarGate, WTConv, fold
from tests.nn import equations
from tests.nn.checks import LAYOUTS, flat, randomised

# Name: constructor, input channels, equations.
BLOCKS = {
    "RepCDC": (partial(RepCDC, 3, 5), 3, equations.rep_cdc),
    "DEConv": (partial(DEConv, 3, 5), 3, equations.de_conv),
    "WDG": (partial(WDG, 6), 6, equations.wdg),
    "WDG, scalar gate": (partial(WDG, 6, scalar_gate=True), 6, equations.wdg),
    "WDG, other widths": (partial(WDG, 6, 4, expansion=0.5), 6, equations.wdg),
    "LGE": (partial(LGE, 5), 5, equations.lge),
    "LGE, K=4, S=3": (partial(LGE, 5, 4, 3), 5, equations.lge),
    "LGE, learnable": (partial(LGE, 5, 2, 3, learnable_filters=True), 5, equations.lge),
    "LGE-W": (partial(LGEW, 5), 5, equations.lge_w),
    "LGE-W, 5x5, 2 levels": (partial(LGEW, 5, 2, kernel=5, levels=2), 5, equations.lge_w),
    "WTConv, 1x1": (partial(WTConv, 3, 1), 3, equations.wt_conv),
    "WTConv, 4 levels": (partial(WTConv, 3, 3, 4), 3, equations.wt_conv),
    "SpectralHaarGate": (partial(SpectralHaarGate, 20, 16), 20, equations.spectral_haar_gate),
    "Faster": (partial(Faster, 10), 10, equations.faster),
    "Deep": (partial(Deep, 16), 16, equations.deep),
    "CSP": (partial(CSP, 6, 16, WDG), 6, partial(equations.csp, inner=equations.wdg)),
    "C2PSA": (partial(C2PSA, 16), 16, equations.c2psa),
    "C2PSA, two heads": (partial(C2PSA, 256), 256, equations.c2psa),
}
every_block = pytest.mark.parametrize("name", BLOCKS)
sizes = pytest.mark.parametrize("size", [(8, 12), (7, 5), (4, 9), (1, 1)], ids=str)
layouts = pytest.mark.parametrize("layout", LAYOUTS, ids=str)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def feature_map(channels, size, layout):
    return torch.randn(3, channels, *size, dtype=torch.float64).to(memory_format=layout).requires_grad_()


def assert_follows(block, shipped, literal, inputs):
    """`shipped(block)` equals `literal(block)`: in training with its gradients, in evaluation, and folded."""
    block = randomised(block).double()
    got, expected = flat(shipped(block)), flat(literal(block))
    assert_close(got, expected)
    leaves, directions = [*inputs, *block.parameters()], [torch.randn_like(tensor) for tensor in expected]
    assert_close(torch.autograd.grad(got, leaves, directions), torch.autograd.grad(expected, leaves, directions))
    expected = literal(block.eval())
    assert_close(shipped(block), expected)
    assert_close(shipped(fold(block)), expected)


def assert_block_follows(name, size, layout):
    build, channels, literal = BLOCKS[name]
    x = feature_map(channels, size, layout)
    assert_follows(build().to(memory_format=layout), lambda block: block(x), lambda block: literal(block, x), [x])


@every_block
@sizes
@layouts
def test_block_follows_its_equations(name, size, layout):
    assert_block_follows(name, size, layout)


@settings(max_examples=20)
@given(st.sampled_from(["WDG", "WTConv, 4 levels"]), st.integers(1, 20), st.integers(1, 20), st.sampled_from(LAYOUTS))
def test_wavelet_blocks_take_any_size(name, height, width, layout):
    assert_block_follows(name, (height, width), layout)


@sizes
@layouts
def test_head_follows_its_equations(size, layout):
    features = [feature_map(5, size, layout), feature_map(6, (3, 4), layout), feature_map(7, (1, 2), layout)]
    head = FDHead((5, 6, 7), 48, classes=3, box_channels=7)
    assert_follows(head, lambda head: head(features), lambda head: equations.fd_head(head, *features), features)


@layouts
def test_csp_reads_several_maps_as_their_concatenation(layout):
    maps = [feature_map(channels, (5, 4), layout) for channels in (3, 7, 2)]
    literal = partial(equations.csp, x=torch.cat(maps, 1), inner=equations.faster)
    assert_follows(CSP(12, 32, Faster), lambda block: block(*maps), literal, maps)


@every_block
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_block_keeps_channels_last_and_half_precision(name, dtype):
    build, channels, _ = BLOCKS[name]
    block = randomised(build()).eval().to(memory_format=torch.channels_last)
    x = torch.randn(2, channels, 6, 8).to(dtype, memory_format=torch.channels_last)
    with torch.autocast("cpu", dtype):
        under_autocast = block(x)
    for y in (under_autocast, fold(block).to(dtype)(x)):
        assert y.dtype == dtype
        assert y.is_contiguous(memory_format=torch.channels_last)
        assert_close(y.float(), block(x.float()), atol=0.1, rtol=0.05)


@every_block
def test_folding_disturbs_neither_the_block_nor_the_random_numbers(name):
    build, channels, _ = BLOCKS[name]
    block, x = randomised(build()), torch.randn(2, channels, 4, 4)
    before, random_state = {key: value.clone() for key, value in block.state_dict().items()}, torch.get_rng_state()
    folded = fold(block)
    assert_close(fold(folded)(x), folded(x))
    assert block.training
    assert_close(dict(block.state_dict()), before)
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(
    "build", [partial(WTConv, 4, 2), partial(WTConv, 4, 3, 0), partial(LGE, 4, 0), partial(SpectralHaarGate, 8, 9)]
)
def test_impossible_options_are_refused(build):
    with pytest.raises(ValueError, match=r"needs|cannot"):
        build()
