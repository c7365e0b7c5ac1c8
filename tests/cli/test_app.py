import pytest

from motes.utils.errors import MotesError


@pytest.mark.parametrize(
    ("message", "printed"),
    [
        ("give `label_field`, or pass `overwrite=True`", "give --label-field, or pass --overwrite"),
        ("""`format="voc"` or `format='yolo'` or `gsd=0.5`""", "--format voc or --format yolo or --gsd 0.5"),
        ("`oriented=True`, not `oriented=False`", "--oriented, not --horizontal"),
        ("`tile` is for `motes predict --tile 512`", "`tile` is for `motes predict --tile 512`"),
    ],
)
def test_parameters_are_printed_as_the_running_commands_flags(cli, monkeypatch, tmp_path, message, printed):
    def fail(*arguments, **keywords):
        raise MotesError(message)

    monkeypatch.setattr("motes.datasets.discovery.loading.open_dataset", fail)
    assert cli("export", "--out", tmp_path / "a.onnx", "--int8", tmp_path) == (1, "", f"error: {printed}\n")


def test_an_error_lists_the_parameters_that_it_names():
    assert MotesError("`out` exists: pass `overwrite=True`, or run `motes check`").parameters == ("out", "overwrite")
