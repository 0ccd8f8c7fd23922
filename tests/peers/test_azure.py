"""az:// through the real adlfs and Azure's SDK, against a small Blob Storage server."""

import os

import pytest

from observerbench import open_store, sync_store, verify_episodes
from tests.support.buckets import contents
from tests.support.services import Azure, serving, xml_error
from tests.support.stores import cartpole_run


@pytest.fixture(autouse=True)
def azure(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AZURE_")]:
        monkeypatch.delenv(name)
    with serving(Azure()) as service:
        for name, value in service.environment().items():
            monkeypatch.setenv(name, value)
        cartpole_run()
        yield service


@pytest.mark.parametrize("name", ["folder", "runs.zip"])
def test_an_archive_goes_there_and_comes_back(store, obench, name):
    obench("export", "--all", "--out", url := f"az://lab/{name}")
    assert "already exists" in obench("export", "--all", "--out", url, status=2).err
    obench("import", url, "--store", "new")
    views = ["episodes", "steps"]
    assert contents("new", views=views) == contents(url, views=views) == contents(store, views=views)


def test_a_minari_dataset_goes_there_and_comes_back(obench):
    obench("export", "--all", "--out", "az://lab/minari", "--format", "minari", "--dataset-id", "lab/left-v0")
    assert "Imported 2 episodes" in obench("import", "az://lab/minari/lab/left-v0", "--store", "new").out


def test_a_store_is_synced_once_and_read(store):
    verify_episodes(open_store().episodes())
    assert sync_store("az://lab/store").files > 0 and sync_store("az://lab/store").files == 0
    assert contents("az://lab/store") == contents(store)


def test_a_missing_container_and_refused_credentials_are_named(azure, obench):
    assert "no such bucket" in obench("sync", "az://absent/store", status=2).err
    azure.intercept = lambda method, target: xml_error(403, "AuthenticationFailed")
    (line,) = obench("ls", "--store", "az://lab/store", status=1).err.splitlines()
    assert "credentials were refused" in line
