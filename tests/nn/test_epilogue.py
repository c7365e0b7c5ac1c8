import pytest
import torch
from torch import nn
from torch.testing import assert_close

from motes.models.families.mote import MoteBody
from motes.nn import ConvNorm, fold
from motes.nn.epilogue import FinishedConv, check_finish, finish_plainly, fuse_epilogues
from tests.nn.checks import randomised, with_triton


def fused_layers_give_the_plain_values(device):
    from motes.nn.epilogue_kernel import finish

    check_finish(finish, torch.device(device))
    torch.manual_seed(0)
    odd = nn.Sequential(ConvNorm(3, 8, activate=False), ConvNorm(8, 8, 3, groups=8), ConvNorm(8, 12), ConvNorm(12, 24))
    cases = (MoteBody(3, 8, (8, 24, 16, 16), (1, 0, 1, 0)), (2, 3, 32, 96), 20), (odd, (3, 3, 5, 7), 3)
    for module, shape, count in cases:
        plain, images = fold(randomised(module)), torch.randn(shape)
        fused = fold(plain).to(device)
        fuse_epilogues(fused, finish)
        assert sum(isinstance(x, FinishedConv) for x in fused.modules()) == count
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            assert_close(fused(images.to(device)), plain(images), atol=1e-4, rtol=1e-4, check_device=False)


def test_fused_layers_give_the_plain_values():
    with_triton(fused_layers_give_the_plain_values)


def test_a_kernel_that_drops_the_skip_is_noticed():
    with pytest.raises(ArithmeticError):
        check_finish(lambda x, bias, activate, *_: finish_plainly(x, bias, activate, None, False), torch.device("cpu"))
