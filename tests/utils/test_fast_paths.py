import math

import pytest
import torch

from motes.utils.device_errors import explaining_device_errors, unless_out_of_memory
from motes.utils.errors import MotesError
from motes.utils.fast_paths import COMPILATION, FAST_PATHS, is_plain, relative_error


def giving(*values):
    return lambda: [torch.tensor(values, dtype=torch.float32)]


def raising(error):
    def fail(*_):
        raise error

    return fail


def test_a_case_is_compared_once():
    assert COMPILATION.proves("cuda", giving(3, 4.01), giving(3, 4), 0.01, key="a")
    assert COMPILATION.proves("cuda", giving(0, 0), giving(3, 4), 0.01, key="a")
    assert not COMPILATION.proves("cuda", giving(0, 0), giving(3, 4), 0.01, key="b")


@pytest.mark.parametrize(
    ("fast", "reason"),
    [
        (giving(3, 5), "the results differ from the plain path's by 20%"),
        (giving(3, math.nan), "the results are not finite"),
        (giving(3), "ValueError: a result has the shape (1,), not (2,)"),
        (raising(OSError("no compiler\n" * 10_000)), "OSError: no compiler"),
    ],
)
def test_a_failure_turns_one_path_off_on_one_device_with_one_line(caplog, fast, reason):
    assert not COMPILATION.proves("cuda:1", fast, giving(3, 4), 0.01)
    assert not COMPILATION.proves("cuda:1", giving(3, 4), giving(3, 4), 0.01)
    assert caplog.messages == [f"continuing without torch.compile on cuda:1: {reason}"]
    assert [path for path in FAST_PATHS if not path.is_on("cuda:1")] == [COMPILATION]
    assert COMPILATION.is_on("cuda:0")


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA out of memory"), MotesError("a user's mistake")])
def test_what_is_not_the_fault_of_the_path_leaves_it_on(error):
    with pytest.raises(type(error)):
        COMPILATION.proves("cuda", raising(error), giving(1), 0.01)
    with pytest.raises(ZeroDivisionError):
        COMPILATION.proves("cuda", giving(1), lambda: 1 / 0, 0.01)
    assert COMPILATION.is_on("cuda")
    assert relative_error(giving(1)(), giving(math.inf)()) == 0


@pytest.mark.parametrize(
    ("value", "off"), [("", set()), ("0", set()), ("Graphs, half", {"graphs", "half"}), ("1", None), ("true", None)]
)
def test_the_switch_turns_off_all_paths_or_those_named(monkeypatch, value, off):
    monkeypatch.setenv("MOTES_PLAIN", value)
    assert is_plain() == (off is None)
    assert all(path.is_on("cuda") == (off is not None and path.switch not in off) for path in FAST_PATHS)


def test_a_mistyped_switch_is_refused(monkeypatch):
    monkeypatch.setenv("MOTES_PLAIN", "graph")
    with pytest.raises(MotesError, match="did you mean 'graphs'"):
        is_plain()


def test_running_out_of_memory_is_recognised_on_every_device():
    assert unless_out_of_memory(lambda: torch.empty(2**60, dtype=torch.uint8)) is None
    assert unless_out_of_memory(raising(torch.OutOfMemoryError())) is None
    for message in ("MPS backend out of memory (MPS allocated: 9 GB)", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED"):
        assert unless_out_of_memory(raising(RuntimeError(message))) is None
    with pytest.raises(RuntimeError):
        unless_out_of_memory(raising(RuntimeError("shapes cannot be multiplied")))


def test_an_error_in_a_cuda_kernel_gets_one_line_with_the_switch():
    with pytest.raises(MotesError, match=r"^cuda failed \(CUDA error: illegal access\): .*MOTES_PLAIN=1[^\n]*$"):  # noqa: SIM117
        with explaining_device_errors("cuda"):
            raise RuntimeError("CUDA error: illegal access\nFor debugging consider...")
