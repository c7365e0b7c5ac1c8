import io
import warnings
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close
from torchvision.ops import deform_conv2d

from motes.inference.backends.runtimes import onnx_engine
from motes.nn import D2FM, D2FMConfig, D2FMConv, dilation_maps, fold
from motes.nn.d2fm import tap_pieces, taps
from tests.nn import d2fm_equations as equations
from tests.nn.checks import LAYOUTS, randomised, with_triton

VARIANTS = {"paper": {}, "addition": {"attend": False}, "fixed": {"dilation": 2.5}}
SMALL = D2FMConfig("hierarchy", 16)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_follows_the_equations(block, x, **tolerance):
    got, expected = block(x), equations.d2fm(block, x)
    assert_close(got, expected, **tolerance)
    leaves, direction = [x, *block.parameters()], torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(y, leaves, direction) for y in (got, expected)), **tolerance)
    with torch.no_grad():
        assert_close(block(x), expected, **tolerance)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_block_follows_its_equations(variant, layout):
    block = randomised(D2FMConv(6, **VARIANTS[variant])).double().to(memory_format=layout)
    assert_follows_the_equations(block, torch.randn(3, 6, 7, 9).double().to(memory_format=layout).requires_grad_())


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_exported_form_follows_them_at_another_size(variant):
    block, x, file = randomised(D2FMConv(6, **VARIANTS[variant])), torch.randn(3, 6, 7, 9), io.BytesIO()
    options = {"opset_version": 17, "input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 2: "height", 3: "width"}}}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(block, (x[:2, :, :4, :5],), file, dynamo=False, **options)
    [found] = onnx_engine(file.getvalue())(x.numpy())
    assert_close(torch.from_numpy(found).double(), equations.d2fm(block.double(), x.double()), atol=2e-4, rtol=1e-3)


def test_single_precision_follows_them_too():
    block, x = randomised(D2FMConv(16)), torch.randn(2, 16, 6, 5, requires_grad=True)
    assert_follows_the_equations(block, x, atol=2e-4, rtol=1e-3)


@settings(max_examples=20)
@given(
    st.tuples(st.integers(1, 4), st.just(3), st.integers(1, 9), st.integers(1, 9)),
    st.integers(1, 3),
    st.integers(1, 9),
    st.sampled_from([0.1, 1, 8]),
)
def test_any_size_in_any_pieces_with_taps_far_outside(shape, images, rows, strength):
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tap_pieces, "_piece", lambda _: (images, rows))
        x = (strength * torch.randn(shape)).double().requires_grad_()
        assert_follows_the_equations(randomised(D2FMConv(3)).double(), x)


def test_a_new_block_with_addition_is_a_dilated_convolution():
    block, x = D2FMConv(5, attend=False), torch.randn(2, 5, 8, 7)
    assert_close(block(x), F.conv2d(x + block.refine(x), block.weight, padding=2, dilation=2))


def test_shifts_go_across_then_down_as_in_a_deformable_convolution():
    block, x = randomised(D2FMConv(4, dilation=1, attend=False)), torch.randn(2, 4, 6, 7)
    torch.nn.init.zeros_(block.refine.weight)
    shifts = F.unfold(F.conv2d(x, block.shift[..., None, None]), 3, padding=1).view(2, 2, 9, 6, 7)
    assert_close(block(x), deform_conv2d(x, shifts.flip(1).transpose(1, 2).flatten(1, 2), block.weight, padding=1))


def test_nothing_larger_than_the_map_is_kept_for_the_backward_pass():
    x, kept = torch.randn(2, 8, 16, 16, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.numel()) or tensor, lambda x: x):
        D2FMConv(8)(x)
    assert max(kept) == x.numel()
    assert sum(kept) < 6 * x.numel()


def test_an_overflow_gives_no_error_and_spares_the_other_images():
    block, x = randomised(D2FMConv(4)), torch.randn(2, 4, 5, 5)
    x[0, :, 2, 2], x[0, 0, 0, 0] = torch.nan, torch.inf
    y = block(x.requires_grad_())
    y.sum().backward()
    assert_close(y[1:], block(x[1:]))
    assert x.grad[1].isfinite().all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_keeps_its_place_on_a_wide_map(dtype):
    block = D2FMConv(8, dilation=1.25).to(memory_format=torch.channels_last)
    x = torch.randn(1, 8, 3, 3000).to(dtype, memory_format=torch.channels_last).requires_grad_()
    with torch.autocast("cpu", dtype):
        under_autocast = block(x)
    under_autocast.sum().backward()
    assert x.grad.isfinite().all()
    for y in (under_autocast, fold(block).to(dtype)(x)):
        assert y.dtype == dtype
        assert y.is_contiguous(memory_format=torch.channels_last)
        assert_close(y.float(), block(x.float()), atol=0.02, rtol=0.02)


def test_the_operators_keep_their_promises_to_the_compiler():
    shapes = [(2, channels, 3, 5) for channels in (4, 4, 2, 1)] + [(4, 36)]
    inputs, checks = [torch.randn(shape) for shape in shapes], ("test_schema", "test_faketensor")
    torch.library.opcheck(taps._operator, (inputs, True), test_utils=checks)
    torch.library.opcheck(taps._gradients, (torch.randn(2, 3, 5, 4), inputs, True), test_utils=checks)


@pytest.mark.slow
def test_the_encoder_compiles_as_one_graph():
    encoder, x = randomised(D2FM([8], SMALL)), torch.randn(2, 8, 6, 5, requires_grad=True)
    (got,), (expected,) = torch.compile(encoder, backend="aot_eager", fullgraph=True)([x]), encoder([x])
    assert_close(got, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (got, expected)), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", ["hierarchy", "group"])
def test_encoders_keep_shapes_and_fold(kind):
    encoder = randomised(D2FM((5, 7), D2FMConfig(kind, 16)))
    maps = [torch.randn(2, 5, 6, 7), 3 + torch.randn(2, 7, 3, 4)]
    assert [y.shape for y in encoder(maps)] == [x.shape for x in maps]
    assert_close(fold(encoder)(maps), encoder.eval()(maps), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("kind", "widths"), [("hierarchy", [64, 32, 32, 16, 16, 16]), ("group", [128] * 6), ("none", [])]
)
def test_levels_share_the_blocks(kind, widths):
    blocks = [x for x in D2FM((8, 8, 8), D2FMConfig(kind)).modules() if isinstance(x, D2FMConv)]
    assert [block.out_channels for block in blocks] == widths


def test_dilations_can_be_read_out():
    encoder, maps = randomised(D2FM((5, 7), SMALL)).eval(), [torch.randn(2, 5, 6, 7), torch.randn(2, 7, 3, 4)]
    found = dilation_maps(encoder, maps)
    assert [x.shape for x in found] == [(2, 6, 6, 7), (2, 6, 3, 4)]
    widest = encoder.encoder.branches[0][0].conv
    assert_close(found[1][:, :1], equations.dilation(widest, encoder.enter[1](maps[1])[:, :8]))
    assert_close(dilation_maps(fold(encoder), maps), found, atol=1e-4, rtol=1e-3)
    assert not widest._forward_pre_hooks
    assert dilation_maps(D2FM((5, 7), D2FMConfig()), maps) == []


@pytest.mark.parametrize(
    "options", [{"d2fm": "deep"}, {"d2fm_width": 20}, {"d2fm_fusion": "sum"}, {"d2fm_dilation": float("nan")}], ids=str
)
def test_impossible_options_are_refused(options):
    with pytest.raises(ValueError, match="d2fm"):
        D2FMConfig(**options)


def _wrong_backward(gradient, *rest):
    return tap_pieces.backward(gradient.flip(1), *rest)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("backward", "warnings"), [(tap_pieces.backward, 0), (_wrong_backward, 1), (None, 1)])
def test_bad_kernels_give_one_warning_and_the_plain_gradients(monkeypatch, caplog, dtype, backward, warnings):
    *inputs, gradient = taps._trial_inputs(dtype, 64)
    expected = taps._backward(gradient, inputs, True)
    monkeypatch.setattr(taps, "has_triton_support", lambda _: True)
    monkeypatch.setattr(taps, "_kernels", lambda: SimpleNamespace(forward=tap_pieces.forward, backward=backward))
    for _ in range(2):
        taps._forward(inputs, True)
        assert_close(taps._backward(gradient, inputs, True), expected)
    assert len(caplog.messages) == warnings


def kernels_follow_plain_torch(device):
    from motes.nn.d2fm import tap_kernels

    torch.manual_seed(0)
    for channels, attend in ((16, True), (20, True), (6, False)):
        inputs = [torch.randn(2, count, 2, 4, device=device) for count in (channels, channels, 2, 1)]
        inputs.append(torch.randn(channels, 9 * channels, device=device) / channels)
        gradient = torch.randn(2, 2, 4, channels, device=device)
        got = tap_kernels.forward(inputs, attend), tap_kernels.backward(gradient, inputs, attend)
        expected = tap_pieces.forward(inputs, attend), tap_pieces.backward(gradient, inputs, attend)
        assert_close(got, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_gpu_kernels_follow_plain_torch():
    with_triton(kernels_follow_plain_torch)
