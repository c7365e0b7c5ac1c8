import pytest
import torch

from motes.nn.cuda_graphs import CudaGraphCache
from motes.utils.fast_paths import PREDICTION_GRAPHS
from tests.graphs import pretend_graphs


def doubled(sizes, **options):
    cache = CudaGraphCache(lambda x: [2 * x], torch.device("cpu"), PREDICTION_GRAPHS, 0.01, **options)
    return [cache(torch.full((size,), float(call)))[0].mean().item() for call, size in enumerate(sizes)]


def test_recurring_shapes_are_replayed_up_to_the_limit(monkeypatch, caplog):
    replays = pretend_graphs(monkeypatch)
    assert doubled([1, 2] * 6, most=1) == list(range(0, 24, 2))
    assert [len(graph.slots[0]) for graph in replays] == [1] * 4  # The comparison, and three calls.
    assert not caplog.messages


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("capture", "when capturing"), ("memory", "do not fit"), ("replay", "launch failed"), ("stale", "by 100%")],
)
def test_a_bad_graph_gives_one_warning_and_the_right_results(monkeypatch, caplog, fault, reason):
    pretend_graphs(monkeypatch, fault)
    assert doubled([1, 2] * 6) == list(range(0, 24, 2))
    assert [reason in message for message in caplog.messages] == [True]
