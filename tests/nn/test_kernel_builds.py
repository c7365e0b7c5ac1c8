"""The Triton kernels compile ahead of time for each generation of GPU, with no GPU present."""

import re
import subprocess

import pytest

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.slow

AMPERE, ADA, HOPPER, BLACKWELL = 80, 89, 90, 120
INTEGERS = {"pixels", "height", "width", "runs", "runs_a_pixel", "activate", "add", "coarse"}
SINGLE_PRECISION = {"dilation", "of_x", "of_refined", "of_shifts", "of_dilation"}


def spilled_bytes(kernel, dtype, capability, constants, options, folder):
    from triton.backends.compiler import GPUTarget

    kinds = dict.fromkeys(INTEGERS, "i32") | dict.fromkeys(SINGLE_PRECISION, "*fp32")
    kinds |= dict.fromkeys(constants, "constexpr")
    signature = {name: kinds.get(name, f"*{dtype}") for name in kernel.arg_names}
    aligned = {(at,): [["tt.divisibility", 16]] for at, kind in enumerate(signature.values()) if kind[0] == "*"}
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    built = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
    (binary := folder / "kernel.cubin").write_bytes(built.asm["cubin"])
    usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary], text=True)
    return int(re.search(r"STACK:(\d+)", usage)[1])


@pytest.mark.parametrize(
    ("capability", "dtype"), [(AMPERE, "fp16"), (ADA, "bf16"), (HOPPER, "fp32"), (BLACKWELL, "fp16")]
)
def test_the_convolution_kernel_builds(tmp_path, capability, dtype):
    from motes.nn.epilogue_kernel import _kernel

    assert spilled_bytes(_kernel, dtype, capability, {}, {"enable_fp_fusion": True}, tmp_path) == 0


@pytest.mark.parametrize("name", ["_forward_kernel", "_backward_kernel"])
@pytest.mark.parametrize(
    ("capability", "dtype", "channels"),
    [(AMPERE, "bf16", 128), (ADA, "fp16", 16), (HOPPER, "bf16", 64), (BLACKWELL, "bf16", 32)],
)
def test_the_d2fm_kernels_build_and_spill_no_registers_up_to_64_channels(tmp_path, name, capability, dtype, channels):
    from motes.nn.d2fm import tap_kernels

    constants, options = {"channels": channels, "lanes": channels, "attend": True}, tap_kernels.launch_options(channels)
    # A known limit, which docs/gpu.md states. Only the "group" encoder has blocks this wide.
    allowed = 96 if (name, channels) == ("_backward_kernel", 128) else 0
    assert spilled_bytes(getattr(tap_kernels, name), dtype, capability, constants, options, tmp_path) <= allowed
