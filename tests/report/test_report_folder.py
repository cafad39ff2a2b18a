import errno
import json
import re
from pathlib import Path

import pytest

from coupling_lab.report.folder import FORMAT, check_destination, replacing_report


def write(folder, edition, figures):
    names = ["report.html", *(f"{figure}.csv" for figure in figures)]
    with replacing_report(folder) as staging:
        for name in names:
            (staging / name).write_text(edition)
        settings = {"format": FORMAT, "files": ["settings.json", *names], "edition": edition}
        (staging / "settings.json").write_text(json.dumps(settings))


def contents(folder):
    return {path.name: path.is_file() and path.read_text() for path in folder.iterdir()}


def as_released(folder, *also_listed):
    """Version 0.1.0 listed the files, without their digests."""
    settings = json.loads((folder / "settings.json").read_text())
    del settings["sha256"]
    settings["files"] += also_listed
    (folder / "settings.json").write_text(json.dumps(settings))


@pytest.fixture
def folder(tmp_path):
    write(tmp_path, "old", ["step_size", "drift"])
    (tmp_path / "notes.txt").write_text("mine")
    return tmp_path


def test_a_new_report_replaces_all_of_the_old_and_nothing_else(folder):
    write(folder, "new", ["step_size"])
    found = contents(folder)
    assert "new" in found.pop("settings.json")
    assert found == {"report.html": "new", "step_size.csv": "new", "notes.txt": "mine"}


def test_a_figure_that_only_earlier_versions_drew_is_replaced_too(folder):
    write(folder, "older", ["buffer_sizes"])
    assert "buffer_sizes.csv" in contents(folder)
    write(folder, "new", ["orders"])
    assert "buffer_sizes.csv" not in contents(folder)


def test_an_error_while_writing_keeps_the_old_report(folder):
    before = contents(folder)
    with pytest.raises(OSError, match="full"), replacing_report(folder) as staging:
        (staging / "report.html").write_text("half")
        raise OSError("the disk is full")
    assert contents(folder) == before


@pytest.mark.parametrize("moves_done", range(7))
def test_the_swap_never_mixes_reports_and_is_undone_if_interrupted(folder, monkeypatch, moves_done):
    before, replace, moves = contents(folder), Path.replace, []

    def interrupted(source, target):
        files = [text for text in contents(folder).values() if text]
        assert not (any("old" in text for text in files) and any("new" in text for text in files))
        moves.append(source)
        if len(moves) == moves_done + 1:
            raise KeyboardInterrupt
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(folder, "new", ["step_size"])
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["offset.csv", "settings.json"])
def test_a_users_file_with_a_reports_name_is_not_overwritten(folder, name):
    (folder / name).write_text("mine")
    before = contents(folder)
    with pytest.raises(ValueError, match=name):
        check_destination(folder)
    with pytest.raises(ValueError, match=name):
        write(folder, "new", ["offset"])
    assert contents(folder) == before


def test_only_a_reports_own_names_are_removed_whatever_the_settings_list(folder):
    as_released(folder, "notes.txt")
    write(folder, "new", [])
    assert contents(folder)["notes.txt"] == "mine"


@pytest.mark.parametrize("name", ["drift.csv", "report.html", "settings.json"])
def test_a_file_edited_since_is_not_overwritten(folder, name):
    (folder / name).write_text((folder / name).read_text().replace("old", "odd"))
    before = contents(folder)
    with pytest.raises(ValueError, match=f"{name} was changed"):
        check_destination(folder)
    with pytest.raises(ValueError, match=f"{name} was changed"):
        write(folder, "new", ["step_size"])
    assert contents(folder) == before


def test_the_input_is_not_overwritten_under_any_name(folder):
    (folder / "link").symlink_to(folder / "drift.csv")
    check_destination(folder, folder / "notes.txt")
    for name in ("drift.csv", "link"):
        with pytest.raises(ValueError, match="is the input"):
            check_destination(folder, str(folder / name))


def test_a_report_without_digests_is_kept_aside_whole(folder):
    as_released(folder)
    (folder / "drift.csv").write_text("edited")
    before = contents(folder)
    for edition in ("new", "newer"):
        write(folder, edition, ["drift"])
    (kept,) = folder.glob("earlier-report-*")
    assert contents(kept) | {"notes.txt": "mine"} == before
    assert contents(folder)["drift.csv"] == "newer"


def test_a_private_file_stays_private(folder):
    (folder / "drift.csv").chmod(0o600)
    write(folder, "new", ["drift"])
    assert (folder / "drift.csv").stat().st_mode & 0o777 == 0o600


def test_a_full_disk_names_the_folder(folder):
    with pytest.raises(OSError, match=re.escape(str(folder))), replacing_report(folder):
        raise OSError(errno.ENOSPC, "No space left on device")
