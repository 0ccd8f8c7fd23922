import pytest

from observerbench.storage.remote.bucket import Bucket


@pytest.fixture
def bucket(tmp_path):
    """The folder behind `url`."""
    return tmp_path / "bucket"


@pytest.fixture
def url(bucket):
    return f"file://{bucket}"


@pytest.fixture
def fetched(monkeypatch):
    """The keys that have been downloaded."""
    keys, fetch = [], Bucket.fetch
    monkeypatch.setattr(Bucket, "fetch", lambda self, key, *more: (keys.append(key), fetch(self, key, *more))[1])
    return keys
