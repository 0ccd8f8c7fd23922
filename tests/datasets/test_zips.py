import shutil
import stat
import tempfile
import zipfile
from pathlib import Path

import pytest

from observerbench import export_episodes, import_dataset
from tests.datasets.helpers import all_rows
from tests.support.stores import flip_bit


@pytest.fixture
def zipped(plain_run, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return export_episodes(plain_run.episodes[:1], "out.zip").path


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    "member", ["../../escaped", "data/../../escaped", "{here}/escaped", "..\\escaped", "./README.md", link("data/link")]
)
def test_an_unsafe_member_is_refused_before_anything_is_unpacked(zipped, obench, tmp_path, member):
    with zipfile.ZipFile(zipped, "a") as bundle:
        bundle.writestr(member.format(here=tmp_path) if isinstance(member, str) else member, "x")
    assert "unsafe member" in obench("import", zipped, status=2).err
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["out.zip", "scratch"]


def test_a_zip_that_unpacks_past_the_limit_is_refused(zipped, obench):
    with zipfile.ZipFile(zipped, "a", zipfile.ZIP_DEFLATED) as bundle:
        bundle.writestr("zeros", bytes(20 * 2**20))
    assert "over the limit of 16,777,216" in obench("import", zipped, status=2).err


@pytest.mark.parametrize("harm", [flip_bit, lambda path: path.write_bytes(path.read_bytes()[:-40])])
def test_a_damaged_zip_is_named(zipped, obench, harm):
    harm(zipped)
    assert "out.zip is damaged" in obench("import", zipped, status=1).err
    assert not any(Path("scratch").iterdir())


def test_a_zip_that_ends_within_a_member_gets_a_reason(obench):
    with zipfile.ZipFile("short.zip", "w") as bundle:
        bundle.writestr("manifest.json", "{}")
        member = bundle.getinfo("manifest.json")
        member.file_size = member.compress_size = 10_000
    reason = obench("import", "short.zip", status=1).err.partition("short.zip is damaged: ")[2]
    assert reason.strip(".\n")


def test_an_archive_zipped_with_its_folder_imports(archive):
    import_dataset(shutil.make_archive("again", "zip", archive.parent, archive.name), store="new")
    assert all_rows("new") == all_rows(archive)


def test_nothing_unpacked_outlasts_the_process(zipped, obench, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    assert "80" in obench.process("sql", "select count(*) from steps", "--store", zipped).out
    assert not any(Path("scratch").iterdir())


def test_other_files_and_folders_are_told_apart(pong, obench):
    Path("notes.txt").write_text("hello")
    with zipfile.ZipFile("other.zip", "w") as bundle:
        bundle.write("notes.txt")
    assert "not a zip" in obench("ls", "--store", "notes.txt", status=2).err
    assert "not a zipped archive" in obench("import", "other.zip", status=2).err
    assert "is a store" in obench("import", pong.path, status=2).err
    assert "is not an archive" in obench("import", "data", status=2).err
    assert "no archive or Minari dataset" in obench("import", "pong/absent-v0", status=2).err
