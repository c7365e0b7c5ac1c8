import pywt
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from motes.nn import DER, haar_dwt, haar_idwt
from tests.nn import equations
from tests.nn.checks import LAYOUTS


@st.composite
def maps(draw):
    shape = (2, *draw(st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9))))
    x = torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return x.to(memory_format=draw(st.sampled_from(LAYOUTS)))


@given(maps())
def test_transform_equals_pywavelets(x):
    ll, (hl, lh, hh) = pywt.dwt2(x.numpy(), "haar", mode="zero")
    expected = [torch.from_numpy(band) for band in (ll, lh, hl, hh)]
    low, high = haar_dwt(x)
    assert_close([low, *high.chunk(3, 1)], expected)
    assert_close(list(equations.dwt(x)), expected)


@given(maps())
def test_inverse_equals_pywavelets(ll):
    lh, hl, hh = ll.sin(), ll.cos(), ll.square()
    expected = pywt.idwt2((ll.numpy(), (hl.numpy(), lh.numpy(), hh.numpy())), "haar")
    assert_close(haar_idwt(ll, torch.cat([lh, hl, hh], 1)), torch.from_numpy(expected))


@given(maps())
def test_der_without_enhancers_changes_nothing(x):
    assert_close(DER()(x), x)


@given(maps())
def test_der_enhances_each_band_and_owns_its_enhancers(x):
    smooth = nn.Conv2d(x.shape[1], x.shape[1], 3, padding=1)
    der = DER(smooth, torch.tanh).double()
    ll, *high = equations.dwt(x)
    assert_close(der(x), equations.idwt(smooth(ll), *(band.tanh() for band in high), x.shape[2:]))
    assert list(der.state_dict()) == ["enhance_low.weight", "enhance_low.bias"]


@given(maps())
def test_der_takes_any_decomposition(x):
    mean = x.mean((2, 3), keepdim=True)
    contrast = DER(enhance_high=lambda high: 3 * high, decompose=lambda x: (mean, x - mean), reconstruct=torch.add)
    assert_close(contrast(x), 3 * x - 2 * mean)
