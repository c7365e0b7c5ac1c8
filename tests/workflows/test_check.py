import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from motes.datasets.synthetic import make_scene
from motes.inference import detector
from tests.datasets.layouts import IMAGE, YAML, YOLO_ROW, coco, png, voc, write
from tests.made import painted, saved_sample, stand_in


def found(outcome):
    return {(p["kind"], Path(p["file"]).name, p["line"]) for p in json.loads(outcome.out)["problems"]}


def test_counts(cli, tmp_path):
    rows = "0,0,90,90,0,0,0,0\n0,0,4,4,1,4,0,0\n9,9,20,20,1,4,0,0\n9,9,8,8,1,9,0,0\n"
    root = write(tmp_path, {"train/a.png": IMAGE, "train/a.txt": rows, "val/b.png": IMAGE, "val/b.txt": ""})
    outcome = cli("check", root, "--json")
    summary = json.loads(outcome.out)
    assert (outcome.code, summary["problems"]) == (0, [])
    assert [summary[key] for key in ("images", "objects", "ignored", "backgrounds")] == [2, 3, 1, 1]
    assert summary["classes"] == {"car": 2, "bus": 1}
    assert summary["splits"] == {"train": {"images": 1, "objects": 3}, "val": {"images": 1, "objects": 0}}
    assert (list(summary["size_bands"].values()), summary["sizes"]["median"]) == ([1, 1, 1, 0, 0], 8)
    assert summary["training"]["scale"] > 1
    assert f"at scale {summary['training']['scale']:g}" in cli("check", root).out


def test_every_problem_is_gathered_with_its_file_and_line(cli, tmp_path):
    rows = YOLO_ROW + "1 x 0.5 0.1 0.1\n\n1 0.99 0.5 0.1 0.1\n1 0.5 0.5 0 0.1\n" + YOLO_ROW + "7 0.5 0.5 0.1 0.1\n"
    files = {"data.yaml": YAML, "images/train/a.png": png(), "labels/train/a.txt": rows, "labels/train/lost.txt": ""}
    write(
        tmp_path, files | {"images/val/copy.png": png(), "labels/val/copy.txt": YOLO_ROW, "images/val/no.png": "text"}
    )
    half = tmp_path / "images/train/half.jpg"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save(half)
    half.write_bytes(half.read_bytes()[:1500])
    outcome = cli("check", tmp_path, "--json")
    assert found(outcome) == {
        ("malformed label", "a.txt", 2),
        ("box outside the image", "a.txt", 4),
        ("box of no area", "a.txt", 5),
        ("duplicate box", "a.txt", 6),
        ("malformed label", "a.txt", 7),
        ("orphan label", "lost.txt", None),
        ("unreadable image", "half.jpg", None),
        ("unreadable image", "no.png", None),
        ("image in two splits", "copy.png", None),
    }
    assert outcome.code == 1
    assert "a.txt, line 2" in outcome.err
    assert "a.txt, line 6" in cli("check", tmp_path).out


def test_problems_in_json_name_their_record(cli, tmp_path):
    labels = coco(["a.png", "gone.png", "small.png"], [{}, {}, {"image_id": 9}])
    outcome = cli("check", write(tmp_path, {"a.png": IMAGE, "small.png": png(size=(9, 9)), "x.json": labels}), "--json")
    assert found(outcome) == {
        ("duplicate box", "x.json", None),
        ("orphan label", "x.json", None),
        ("missing image", "gone.png", None),
        ("wrong image size", "small.png", None),
    }
    assert (outcome.code, "record 2" in outcome.out) == (0, True)


def test_lists_of_splits_are_checked(cli, tmp_path):
    files = {"JPEGImages/a.png": IMAGE, "Annotations/a.xml": voc("", "")}
    write(tmp_path, files | {"ImageSets/Main/train.txt": "a\nb\n", "ImageSets/Main/val.txt": "a\n"})
    assert found(cli("check", tmp_path, "--json")) == {
        ("missing image", "train.txt", 2),
        ("image in two splits", "val.txt", 1),
        ("duplicate box", "a.xml", 3),
    }


def test_near_duplicates_across_splits(cli, tmp_path):
    first, second = (Image.fromarray(make_scene(seed, (440, 320))[0]) for seed in (1, 2))
    frame = first.crop((0, 0, 400, 300))
    pictures = {"train/a.png": frame, "train/again.jpg": frame, "val/other.png": second.crop((0, 0, 400, 300))}
    pictures |= {
        "val/saved.jpg": frame,
        "val/half.png": frame.resize((200, 150)),
        "test/next.png": first.crop((13, 6, 413, 306)),
    }
    for name, picture in pictures.items():
        write(tmp_path, {name[:-3] + "txt": YOLO_ROW})
        picture.save(tmp_path / name, quality=30 + len(name))
    kind = "near duplicate in two splits"
    assert found(cli("check", tmp_path, "--json")) == {(kind, x, None) for x in ("saved.jpg", "half.png", "next.png")}


def test_a_model_lists_missing_labels(cli, tmp_path, monkeypatch):
    """Of five objects one is labelled, one is in an ignored region, and one has a loose box of another class."""
    boxes = [[left, 20, left + 10, 30] for left in range(10, 200, 40)]
    saved_sample(tmp_path / "a.png", painted((200, 100), boxes), [])
    write(tmp_path, {"a.txt": "10,20,10,10,1,4,0,0\n45,0,30,90,0,0,0,0\n93,22,12,12,1,9,0,0\n"})
    monkeypatch.setattr(detector, "load", lambda *_: stand_in(classes=("car",)))
    missing = json.loads(cli("check", tmp_path, "--model", "m", "--json").out)["missing_labels"]
    assert sorted((x["image"], x["label"], x["box"]) for x in missing) == [
        (str(tmp_path / "a.png"), "car", x) for x in boxes[3:]
    ]
    assert missing[0]["score"] > missing[1]["score"]
    assert "probably missing label: 2" in cli("check", tmp_path, "--model", "m").out


def test_without_a_model_torch_is_not_loaded(tmp_path):
    write(tmp_path, {"train/a.png": IMAGE, "train/a.txt": YOLO_ROW, "val/a.png": IMAGE, "val/a.txt": YOLO_ROW})
    code = "import sys; sys.modules['torch'] = None; from motes.cli.app import main; main(['check', sys.argv[1]])"
    assert (
        b"No problems" in subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, check=True).stdout
    )
