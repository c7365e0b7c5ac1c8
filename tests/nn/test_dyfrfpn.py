import copy
import io
import math
import warnings

import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from motes.inference.backends.runtimes import onnx_engine
from motes.nn.dyfrdet.dyfrfpn import DyFrFPN, DyFrFPNConfig
from motes.nn.dyfrdet.partial_dft import PartialDFT, whole_axis
from tests.nn import dyfrdet_equations as paper

MASKS = ["literal", "physical"]
CPU = torch.device("cpu")


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def trained(widths, **options):
    """With edges that differ by image and channel."""
    torch.manual_seed(0)
    block = DyFrFPN(widths, DyFrFPNConfig(band="dynamic", **options))
    for predictor in block.predictors.values():
        torch.nn.init.normal_(predictor.moves.weight, std=0.4)
    return block


def test_the_transform_is_equation_1():
    p = noise(2, 3, 6, 9)
    transform = PartialDFT(whole_axis(6, CPU), whole_axis(9, CPU))
    real, imaginary = transform.forward(p.movedim(1, -1))
    torch.testing.assert_close(
        54 * torch.complex(real, imaginary).movedim(-1, 1), paper.fourier(p).cfloat(), atol=1e-4, rtol=0
    )
    torch.testing.assert_close(transform.inverse(real, imaginary).movedim(-1, 1), p)


@settings(max_examples=60)
@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.integers(0, 33),
    st.integers(67, 100),
    st.floats(0, 1),
    st.sampled_from(MASKS),
)
def test_a_static_band_is_equations_7_and_8_at_any_shape(height, width, low, high, beta, mask):
    p, low, high = noise(2, 3, height, width) + 1, low / 100, high / 100
    block = DyFrFPN([3], DyFrFPNConfig(band="static", band_low=low, band_high=high, beta=beta, mask=mask))
    expected = paper.suppress(p, torch.full((2, 3), low), torch.full((2, 3), high), beta, mask)
    torch.testing.assert_close(block([p])[0], expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("inputs", ["both", "frequency", "spatial"])
def test_a_dynamic_band_is_equations_2_to_8(inputs, mask):
    block = trained([6, 4, 6, 4], band_inputs=inputs, mask=mask)
    # A positive mean keeps the phase at DC away from its cut, and odd sides leave no other bin on it.
    maps = [noise(2, 6, 61, 83) + 1, noise(2, 4, 41, 25) + 1, noise(2, 6, 5, 9) + 2, noise(2, 4, 1, 1).abs()]
    for p, edges, found in zip(maps, block.edges(maps), block(maps), strict=True):
        spectrum = paper.within_reach(torch.fft.fft2(p, norm="forward"), block.options)
        alphas = paper.predict_edges(block.predictors[str(p.shape[1])], block.options, p, spectrum)
        torch.testing.assert_close(edges, torch.stack(alphas, 1), atol=1e-4, rtol=0)
        torch.testing.assert_close(found, paper.suppress(p, *edges.unbind(1), 0.5, mask), atol=2e-5, rtol=0)
        assert edges[:, 0].std() > 0.005
        assert not torch.equal(edges[0], edges[1])


# Cycles down and across a map of 160 cells a side, and the gain under each mask. This is the table in docs/dyfrdet.md.
@pytest.mark.parametrize(
    ("down", "across", "gains"),
    [
        (0, 0, (0.5, 0.5)),
        (3, 7, (0.5, 0.5)),
        (0, 7, (0.75, 0.5)),
        (3, -7, (1, 0.5)),
        (3, 8, (1, 1)),
        (40, 40, (1, 1)),
        (0, 80, (1, 1)),
        (76, 80, (1, 1)),
        (77, -78, (1, 0.5)),
        (80, 80, (1, 0.5)),
    ],
)
def test_the_gain_is_as_documented(down, across, gains):
    steps = torch.arange(160.0, dtype=torch.float64)
    wave = torch.cos(2 * math.pi * (down * steps[:, None] + across * steps) / 160 + 0.3).float()[None, None]
    for mask, gain in zip(MASKS, gains, strict=True):
        untrained = DyFrFPN([1], DyFrFPNConfig(band="dynamic", mask=mask))
        torch.testing.assert_close(untrained([wave])[0], gain * wave, atol=2e-5, rtol=0)


@pytest.mark.parametrize("mask", MASKS)
def test_the_predictor_recovers_a_planted_band(mask):
    """Each channel has its own edges, and they swap places in images whose first channel is bright."""
    torch.manual_seed(0)
    block = DyFrFPN([2], DyFrFPNConfig(band="dynamic", mask=mask))
    lows, highs = torch.tensor([1.8, 5.5]) / 64, 1 - torch.tensor([5.0, 1.0] if mask == "physical" else [5.5, 1.5]) / 64
    planted = [torch.stack([edges, edges.flip(0)]) for edges in (lows, highs)]
    brightness = torch.tensor([[0.0, 3.0], [3.0, 0.0]])[..., None, None]
    optimiser = torch.optim.Adam(block.parameters(), 2e-3, (0.8, 0.9))

    def error():
        p = torch.randn(2, 2, 64, 64) + brightness
        return (block([p])[0] - paper.suppress(p, *planted, 0.5, mask)).square().mean()

    before = error().item()
    for _ in range(100):
        optimiser.zero_grad()
        error().backward()
        optimiser.step()
    assert error() < 1e-9 < 1e-4 < before
    found = block.edges([torch.randn(2, 2, 64, 64) + brightness])[0]
    torch.testing.assert_close(found, torch.stack(planted, 1), atol=1.1 / 64, rtol=0)


def test_every_weight_learns_and_there_are_few():
    block = trained([4])
    p = noise(2, 4, 40, 40).requires_grad_()
    (block([p])[0] * noise(2, 4, 40, 40, seed=1)).sum().backward()
    assert all(x.grad.any() for x in block.parameters())
    # The filter is symmetric, so the maps' gradient is the filtered gradient of the result.
    expected = paper.suppress(noise(2, 4, 40, 40, seed=1), *block.edges([p])[0].unbind(1), 0.5, "literal")
    torch.testing.assert_close(p.grad, expected, atol=2e-5, rtol=0)
    with torch.device("meta"):
        for widths in ([256] * 5, [128, 256, 512]):
            assert sum(x.numel() for x in DyFrFPN(widths).parameters()) < 1e6


def test_blank_maps_give_finite_gradients():
    block, p = trained([4]), torch.zeros(1, 4, 16, 16, requires_grad=True)
    block([p])[0].sum().backward()
    assert all(x.grad.isfinite().all() for x in (p, *block.parameters()))


def test_progress_sets_a_switch_that_is_saved_and_that_evaluation_leaves_alone():
    block, p = DyFrFPN([2], DyFrFPNConfig(band="static", suppress_from=0.5)), torch.ones(1, 2, 8, 8)
    loaded = copy.deepcopy(block).eval()
    for progress, gain in ((0.49, 1), (0.5, 0.5), (0.0, 1)):
        torch.testing.assert_close(block([p], torch.tensor(progress))[0], gain * p)
        loaded.load_state_dict(block.state_dict())
        torch.testing.assert_close(loaded([p], torch.tensor(1 - progress))[0], gain * p)
    loaded.active.fill_(0.5)
    torch.testing.assert_close(loaded([p])[0], 0.75 * p)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("cast", [False, True])
def test_half_precision_neither_overflows_nor_strays(dtype, cast):
    block = DyFrFPN([4], DyFrFPNConfig(band="dynamic", mask="physical"))
    p = (2000 * (noise(1, 4, 50, 75) + 3)).to(dtype)
    expected = block([p.float()])[0]
    with torch.autocast("cpu", dtype, enabled=not cast):
        found = (block.to(dtype) if cast else block)([p])[0]
    assert found.dtype == dtype
    assert (found - expected).abs().max() < 2 * torch.finfo(dtype).eps * p.abs().max()
    (found.float().sum() / 1e4).backward()
    assert all(x.grad.isfinite().all() for x in block.parameters())


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_memory_layout_is_kept(layout):
    block, p = trained([4]), noise(2, 4, 13, 17).contiguous(memory_format=layout)
    with torch.inference_mode():
        inferred = block([p])[0]
    # What was remembered during inference must serve training too.
    (learnt := block([p])[0]).sum().backward()
    assert all(x.is_contiguous(memory_format=layout) for x in (inferred, learnt))
    torch.testing.assert_close(inferred, learnt)


@pytest.mark.parametrize("mask", MASKS)
def test_it_exports_with_standard_operators_and_free_sides(mask):
    block, file = trained([4], mask=mask).eval(), io.BytesIO()
    axes = {"p": {0: "batch", 2: "height", 3: "width"}}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            block, ([noise(2, 4, 16, 24)],), file, dynamo=False, opset_version=17, input_names=["p"], dynamic_axes=axes
        )
    assert not any(node.domain for node in onnx.load_from_string(file.getvalue()).graph.node)
    engine = onnx_engine(file.getvalue())
    for shape in ((1, 4, 1, 1), (3, 4, 2, 7), (1, 4, 101, 64)):
        p = noise(*shape)
        torch.testing.assert_close(torch.from_numpy(engine(p.numpy())[0]), block([p])[0], atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"beta": 1.5},
        {"beta": math.nan},
        {"mask": "round"},
        {"band_low": 0.4},
        {"band_high": 1.1},
        {"band": "dynamic", "band_low": 0.2},
        {"band": "dynamic", "band_low": 0},
    ],
)
def test_options_out_of_range_are_refused(options):
    with pytest.raises(ValueError, match=r"must be|needs"):
        DyFrFPNConfig(**options)
