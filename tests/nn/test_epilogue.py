import pytest
import torch
from torch import nn
from torch.testing import assert_close

from motes.models.families.mote import MoteBody
from motes.nn import ConvNorm, epilogue, fold
from motes.nn.epilogue import FinishedConv, finish_plainly, fuse_epilogues
from motes.utils.fast_paths import CONV_KERNEL
from tests.nn.checks import randomised, with_triton


def fused_layers_give_the_plain_values(device):
    torch.manual_seed(0)
    odd = nn.Sequential(ConvNorm(3, 8, activate=False), ConvNorm(8, 8, 3, groups=8), ConvNorm(8, 12), ConvNorm(12, 24))
    cases = (MoteBody(3, 8, (8, 24, 16, 16), (1, 0, 1, 0)), (2, 3, 32, 96), 20), (odd, (3, 3, 5, 7), 3)
    for module, shape, count in cases:
        plain, images = fold(randomised(module)), torch.randn(shape)
        fused = fold(plain).to(device)
        fuse_epilogues(fused)
        assert sum(isinstance(x, FinishedConv) for x in fused.modules()) == count
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            assert_close(fused(images.to(device)), plain(images), atol=1e-4, rtol=1e-4, check_device=False)
    assert CONV_KERNEL.passed and not CONV_KERNEL.faults


def test_fused_layers_give_the_plain_values():
    with_triton(fused_layers_give_the_plain_values)


def drops_the_skip(x, bias, activate, *_):
    finish_plainly(x, bias, activate, None, False)


def cannot_build(*_):
    raise RuntimeError("no C compiler")


def fails_on_real_maps(x, *rest):
    return finish_plainly(x, *rest) if x.shape[1] == 24 else cannot_build()


@pytest.mark.parametrize("kernel", [drops_the_skip, cannot_build, fails_on_real_maps])
def test_a_bad_kernel_gives_one_warning_and_the_plain_values(monkeypatch, caplog, kernel):
    monkeypatch.setattr(epilogue, "_kernel", kernel)
    plain, images = fold(randomised(MoteBody(3, 8, (8, 16, 16, 16), (1, 0, 1, 0)))), torch.randn(1, 3, 32, 32)
    fuse_epilogues(fused := fold(plain))
    assert_close(fused(images), plain(images), atol=1e-4, rtol=1e-4)
    assert ["without the Triton kernel" in message for message in caplog.messages] == [True]
