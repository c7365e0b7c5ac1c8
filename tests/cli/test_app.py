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


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("predict a.jpg --conf 0.3", "there is no option --conf: use --threshold"),
        ("predict a.jpg --iou=0.6", "use --nms-iou"),
        ("predict a.jpg --imgsz 640", "--scale resizes, and --tile sets"),
        ("predict a.jpg --save-txt", "use --format yolo, and name a folder with --out"),
        ("predict a.jpg conf=0.3", "use --threshold"),
        ("predict source=a.jpg", "as the first argument"),
        ("predict a.jpg --nms-iou 2", "--nms-iou must be from 0 to 1"),
        ("train data --lr0 0.1", "use 'lr' (training settings go in --set)"),
        ("train data --imgsz 640", "give 'imgsz' in --set"),
        ("eval data --conf 0.3", "boxes of every score"),
    ],
)
def test_yolos_options_get_one_line_with_the_next_step(cli, command, advice):
    code, _, err = cli(*command.split())
    assert (code, len(err.splitlines())) == (1, 1) and advice in err
