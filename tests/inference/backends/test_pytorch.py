import pytest
import torch

from motes.inference.backends.base import fill_with_opencv
from motes.inference.backends.pytorch import fill_with_torch


@pytest.mark.parametrize("source", [(40, 56), (32, 45), (1, 1), (13, 56)])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_the_cpu_and_gpu_routes_fill_the_same_values_and_leave_the_padding(source, dtype):
    pixels = torch.randint(255, (*source, 5), generator=torch.Generator().manual_seed(0)).to(dtype).permute(2, 0, 1)
    gain, offset = torch.linspace(0.01, 0.02, 5), torch.linspace(-2, -1, 5)
    batches = torch.zeros(2, 5, 64, 64)
    fill_with_opencv(batches[0, :, :40, :56].numpy(), pixels.numpy(), gain.numpy(), offset.numpy())
    fill_with_torch(batches[1, :, :40, :56], pixels, gain, offset)
    torch.testing.assert_close(*batches, atol=1e-4, rtol=0)
    assert batches[0, :, :40, :56].any() and not batches[0, :, 40:].any() and not batches[0, :, :, 56:].any()
