import errno
import os
import shutil
import signal
import subprocess
import sys

import pytest

from motes.utils.errors import MotesError
from motes.utils.files import atomic, atomic_folder, write_text
from motes.utils.manifest import MANIFEST_NAME, Entry, append_to_manifest, own_outputs
from motes.utils.outputs import OutputFolder, adopt, check_replaceable, claim_outputs, new_folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST_NAME)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def fill(folder, files, kind="results", inputs=(), **options):
    claim = claim_outputs(OutputFolder(folder, kind, **options), inputs=inputs, overwrite=True)
    with claim, atomic_folder(folder) as scratch:
        for name, text in files.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_text(text)


def test_overwriting_replaces_what_motes_wrote_and_nothing_else(tmp_path):
    fill(tmp_path, {"a.txt": "1", "old/b.txt": "1", "edited.txt": "1"})
    fill(tmp_path, {"a.jpg": "drawing"}, kind="drawings")
    (tmp_path / "edited.txt").write_text("22")
    (tmp_path / "thesis.txt").write_text("mine")
    fill(tmp_path, {"a.txt": "3"})
    assert contents(tmp_path) == {"a.txt": "3", "a.jpg": "drawing", "edited.txt": "22", "thesis.txt": "mine"}
    assert not (tmp_path / "old").exists()


def test_a_clash_with_a_users_file_moves_no_file(tmp_path):
    fill(tmp_path, {"a.txt": "1"})
    (tmp_path / "b.txt").write_text("mine")
    with pytest.raises(MotesError, match=r"b\.txt was not written by Motes"):
        fill(tmp_path, {"a.txt": "2", "b.txt": "2"})
    assert contents(tmp_path) == {"a.txt": "1", "b.txt": "mine"}


def test_a_link_in_the_folder_does_not_lead_to_replacing_files_elsewhere(tmp_path):
    (theirs := tmp_path / "theirs").mkdir()
    (theirs / "a.txt").write_text("mine")
    (out := tmp_path / "out").mkdir()
    (out / "labels").symlink_to(theirs)
    with pytest.raises(MotesError, match="not written by Motes"):
        fill(out, {"labels/a.txt": "2"})
    assert contents(theirs) == {"a.txt": "mine"}


def test_a_manifest_cannot_name_files_outside_its_folder(tmp_path):
    (victim := tmp_path / "a.txt").write_text("mine")
    (out := tmp_path / "out").mkdir()
    append_to_manifest(out, [Entry.of(victim, name, "results", "result") for name in ("../a.txt", str(victim))])
    fill(out, {"b.txt": "1"})
    assert victim.exists()


def test_a_copied_folder_is_still_motes_own_and_an_edit_of_the_same_length_is_not(tmp_path):
    fill(tmp_path / "a", {"x.txt": "1", "y.txt": "1"})
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copyfile)
    (tmp_path / "b/y.txt").write_text("2")
    for name in ("x.txt", "y.txt"):
        os.utime(tmp_path / "b" / name, (1, 1))
    assert own_outputs(tmp_path / "b") == {"x.txt"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_input_is_refused_under_any_name(tmp_path, overwrite):
    (image := tmp_path / "a.png").write_text("pixels")
    (link := tmp_path / "link").symlink_to(tmp_path)
    with (
        pytest.raises(MotesError, match="is an input"),
        claim_outputs(link / "a.png", inputs=[image], overwrite=overwrite),
    ):
        pass


def test_motes_own_file_is_kept_while_it_is_an_input(tmp_path):
    fill(tmp_path, {"model": "1"})
    with pytest.raises(MotesError, match="is an input"):
        fill(tmp_path, {"model": "2"}, inputs=[tmp_path / "model"])
    fill(tmp_path, {"other": "2"}, inputs=[tmp_path / "model"])
    assert contents(tmp_path) == {"model": "1", "other": "2"}


def test_inside_an_input_folder_only_motes_own_files_are_replaced(tmp_path):
    (tmp_path / "labels.csv").write_text("mine")
    for text in "12":
        with claim_outputs(tmp_path / "found.csv", inputs=[tmp_path], overwrite=True):
            write_text(tmp_path / "found.csv", text)
    with pytest.raises(MotesError, match="not written by Motes"):
        claim_outputs(tmp_path / "labels.csv", inputs=[tmp_path], overwrite=True).__enter__()
    assert contents(tmp_path) == {"labels.csv": "mine", "found.csv": "2"}
    assert own_outputs(tmp_path, named=True) == {"found.csv"}


def test_an_image_is_replaced_only_if_motes_drew_it(tmp_path):
    (tmp_path / "photo.JPG").write_text("mine")
    for _ in range(2):
        with claim_outputs(tmp_path / "sheet.png", overwrite=True):
            write_text(tmp_path / "sheet.png", "drawn")
    with pytest.raises(MotesError, match="not written by Motes"), claim_outputs(tmp_path / "photo.JPG", overwrite=True):
        pass


def test_results_are_skipped_unless_their_folder_is_named_and_data_never_is(tmp_path):
    fill(tmp_path / "results", {"a/b.txt": "1"})
    fill(tmp_path / "data", {"a/b.txt": "1"}, is_data=True)
    assert own_outputs(tmp_path / "results") == {"a/b.txt"}
    assert own_outputs(tmp_path / "results", named=True) == own_outputs(tmp_path / "data") == set()


def test_without_overwrite_nothing_is_replaced(tmp_path):
    fill(tmp_path, {"a.txt": "1"})
    for output in (tmp_path / "a.txt", OutputFolder(tmp_path, "results")):
        with pytest.raises(MotesError, match="already exists"), claim_outputs(output):
            pass


def test_resuming_keeps_the_earlier_files_and_can_adopt_unrecorded_ones(tmp_path):
    fill(tmp_path, {"a": "1"})
    (tmp_path / "b").write_text("1")
    with claim_outputs(OutputFolder(tmp_path, "results", resume=True)):
        with pytest.raises(MotesError, match="not written by Motes"):
            check_replaceable([tmp_path / "a", tmp_path / "b"])
        adopt([tmp_path / "b", tmp_path / "absent"])
        write_text(tmp_path / "b", "2")
    assert contents(tmp_path) == {"a": "1", "b": "2"}


def test_a_failed_run_leaves_nothing(tmp_path):
    with (
        pytest.raises(KeyboardInterrupt),
        claim_outputs(tmp_path / "a/b/c.csv", OutputFolder(tmp_path / "d", "results")),
        atomic(tmp_path / "a/b/c.csv") as scratch,
    ):
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_one_line_and_keeps_the_old_file(tmp_path):
    (path := tmp_path / "a.csv").write_text("old")
    with pytest.raises(MotesError, match=r"cannot write .*a\.csv: no space left"), atomic(path) as scratch:
        scratch.write_text("half")
        raise OSError(errno.ENOSPC, "")
    assert contents(tmp_path) == {"a.csv": "old"}


def test_two_runs_never_get_one_new_folder(tmp_path):
    with new_folder(tmp_path / "runs/d") as first, new_folder(tmp_path / "runs/d") as second:
        assert (first.name, second.name) == ("d", "d-2")
    assert not list(tmp_path.iterdir())


WRITER = """
import sys
from pathlib import Path
from motes.utils.files import atomic
from motes.utils.outputs import OutputFolder, claim_outputs

home = Path(sys.argv[1])
with claim_outputs(home / "a.csv", OutputFolder(home / "out", "results")):
    with atomic(home / "a.csv") as first, atomic(home / "out/deep/b.txt") as second:
        first.write_text("half"), second.write_text("half")
        print(flush=True)
        sys.stdin.read()
"""


def test_a_running_writer_keeps_others_out_and_a_killed_one_leaves_nothing_in_the_way(tmp_path):
    folder = OutputFolder(tmp_path / "out", "results")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], **pipes) as writer:
        writer.stdout.readline()
        for output in (tmp_path / "a.csv", folder):
            with pytest.raises(MotesError, match="another run is writing"), claim_outputs(output, overwrite=True):
                pass
        assert "half" in contents(tmp_path).values()
        writer.send_signal(signal.SIGKILL)
    with claim_outputs(tmp_path / "other.csv", folder):
        pass
    assert [path.name for path in tmp_path.rglob("*")] == ["out"]
