"""Made-up secrets are planted wherever settings enter, and are looked for in every file and message."""

import base64
import json
import re
import shutil
import warnings
import zlib
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from observerbench import (
    CannotVerifyError,
    InputError,
    RecordEpisodes,
    export_episodes,
    import_dataset,
    open_store,
    resume,
    run_effect_prediction_task,
    start_run,
    verify_episodes,
)
from observerbench.schemas import credentials
from tests.effects.test_contract import CARD, TASK, Giving
from tests.golden import planted
from tests.golden.planted import HOME, ORDINARY, PLANTED, Asker, Service, play, secret, url
from tests.support.cli import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:What looks like a credential", "ignore:Nothing was saved")

PLACES = {
    *("config", "run-label", "episode-label", "later-label", "argument", "env", "wrapper", "option", "second-option"),
    *("unstepped", "vector-option", "error", "pair", "policy", "name", "model", "parameter", "provenance", "task"),
    *("imported", "imported-label"),
}


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Gives a function that makes this process as ignorant of the secrets as a new one."""

    def forget():
        monkeypatch.setattr(credentials, "_remembered", set())

    forget()
    return forget


@pytest.fixture
def old_store(store):
    shutil.copytree(ROOT / "tests/golden/secrets", store)


@pytest.fixture(params=["this release", "2b2434c"])
def any_store(request, store, forget):
    if request.param == "2b2434c":
        request.getfixturevalue("old_store")
    else:
        planted.plant(store)
        forget()


def text_of(path):
    """Everything in a file or a folder, with what Parquet and the pages compress unpacked."""
    if (path := Path(path)).is_dir():
        return "\n".join(map(text_of, path.iterdir()))
    text = path.read_bytes().decode("latin-1")
    if path.suffix == ".parquet":
        text += repr(pq.read_table(path).to_pylist())
    if path.suffix == ".html":
        blocks = [zlib.decompress(base64.b64decode(one)) for one in re.findall(r'data-count="\d+">([^<]+)<', text)]
        text += repr(blocks + [base64.b64decode(one) for one in re.findall(r';base64,([\w+/=]+)"', text)])
    return text


def secrets_in(text):
    return {place for place in PLACES if secret(place) in text} or set(re.findall(PLANTED, text))


def assert_shareable(text):
    assert secrets_in(text) == set()
    assert Path(HOME).name not in text


def episodes_of(policy, store=None):
    return open_store(store).episodes(where=f"starts_with(policy, '{policy}')")


def outcomes(store=None):
    return {check.episode_id: check.outcome for check in verify_episodes(open_store(store).episodes())}


def test_the_search_finds_every_secret_in_the_store_of_2b2434c(old_store, store):
    assert secrets_in(text_of(store)) == PLACES
    assert HOME in text_of(store)


def test_no_secret_reaches_the_store_a_tasks_files_or_a_message(store, obench, capfd):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        planted.plant(store, outdir="out")
        card = type(CARD)(**vars(CARD) | {"metadata": {"api_key": secret("card")}})
        run_effect_prediction_task(TASK, Giving([5, 0]), card, outdir="out")
    Path("good.yaml").write_text(f"task: atari_pong\nmax_steps: 2\nmodel: {url('yaml')}\n")
    Path("bad.yaml").write_text(f"task: atari_pong\nseed: {url('yaml')}\n")
    run = episodes_of("vector")[0].run_id
    printed = [
        obench("record", "--config", "good.yaml", "--label", f"api_key={secret('flag')}"),
        obench("record", "--config", "bad.yaml", status=2),
        obench("label", run, f"password={secret('command')}"),
        obench("label", run, url("no-equals-sign"), status=2),
        obench("replay", "--verify", "--all", status=3),
        obench("doctor", "--env", "CartPole-v1"),
        obench("ls", "--all"),
        obench("diff", f"{run}-0", episodes_of("training")[0].episode_id, status=None),
        *(obench("show", episode.episode_id) for episode in open_store().episodes()),
        obench("sync", Path("bucket").absolute().as_uri()),
    ]
    Path("good.yaml").unlink(), Path("bad.yaml").unlink()
    assert secrets_in(text_of(".")) == set()
    assert secrets_in(repr([printed, [str(one.message) for one in said], capfd.readouterr()])) == set()


def test_a_journal_that_was_never_sealed_has_no_secret(store):
    with start_run(config={"api_key": secret("config")}) as run:
        play(run.wrap(planted.service()), 0, [0], session_token=secret("option"))
        journals = "".join(map(text_of, store.rglob("*.journal")))
    assert "session_token" in journals
    assert secrets_in(journals) == set()


def test_one_notice_names_the_keys_and_ordinary_settings_stay():
    config = {"wandb_api_key": secret("config"), "storage": url("config"), **ORDINARY}
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        with start_run(config=config) as run:
            env = run.wrap(gymnasium.make("tests/Service-v0", api_key=secret("argument")))
            for seed in range(3):
                run.label(token=secret(seed))
                play(env, seed, [0], password=secret(seed))
    assert [
        str(one.message).removeprefix("What looks like a credential is stored as <secret>, in: ") for one in said
    ] == [
        "config.wandb_api_key, config.storage.",
        "labels.token.",
        "env.api_key.",
        "options.password.",
    ]
    kept = {"wandb_api_key": "<secret>", "storage": "postgresql://ada:<secret>@db.invalid/runs", **ORDINARY}
    assert json.loads(run.store.sql("select config from runs")[0][0].as_py()) == kept
    assert config["wandb_api_key"] == secret("config")


def test_an_archive_is_clean_says_so_and_verifies_as_its_store_does(any_store, obench):
    done = obench("export", "--all", "--out", "archive")
    assert_shareable(text_of("archive") + done.out + done.err)
    for text in (done.err, Path("archive/README.md").read_text()):
        assert "Credentials and home folders are left out" in text
        assert "config.log_dir" in text
    found = outcomes("archive")
    assert found == outcomes()
    assert [found[one.episode_id] for name in ("training", "vector", "asker") for one in episodes_of(name)] == [
        "match"
    ] * 5
    config = open_store("archive").sql("select config from runs where policy = 'training'")[0][0].as_py()
    assert json.loads(config).items() >= (ORDINARY | {"log_dir": "<home>/logs"}).items()


def test_an_archive_imports_into_its_own_store_as_nothing_new(any_store, forget):
    episodes = open_store().episodes()
    export_episodes(episodes, "archive")
    forget()
    assert sorted(import_dataset("archive").unchanged) == sorted(episode.episode_id for episode in episodes)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["parquet", "minari"])
def test_transitions_are_clean_and_say_so(any_store, obench, format):
    for policy in ("training", "vector", "wrapped", "asker", "imported"):
        out = Path(policy if format == "minari" else f"{policy}.parquet")
        flags = ["--dataset-id", "planted-v0"] if format == "minari" else []
        done = obench("export", episodes_of(policy)[0].run_id, "--format", format, "--out", out, *flags)
        assert_shareable(text_of(out) + done.out + done.err)
        assert policy != "training" or "config.log_dir" in done.err
    if format == "minari":
        spec = minari.MinariDataset("training/planted-v0/data").env_spec
        assert (spec.kwargs["api_key"], spec.kwargs["level"]) == ("<secret>", "~/a.map")


def test_saved_pages_are_clean(any_store, obench, forget):
    said = ""
    for episode in open_store().episodes():
        forget()
        said += obench("view", episode.episode_id, "--out", f"pages/{episode.episode_id}.html").err
    assert "Credentials and home folders are left out" in said
    assert "were refused by" in text_of("pages")
    recorded(gymnasium.make("tests/Service-v0", api_key=None, level=f"{HOME}/b.map"))
    said += repr(obench("compare", "--all", "--html", "pages/compare.html"))
    assert all(word in text_of("pages/compare.html") for word in ("password", "b.map"))
    assert_shareable(text_of("pages") + said)


def test_an_archive_of_2b2434c_brings_no_secret_into_a_store(store):
    archive = ROOT / "tests/golden/secrets.zip"
    assert len(secrets_in(repr(open_store(archive).sql("select config, labels from runs").to_pylist()))) > 3
    done = import_dataset(archive)
    assert "config.wandb_api_key" in done.notes[0]
    assert secrets_in(text_of(store)) == set()
    assert outcomes() == outcomes(archive)
    assert import_dataset(archive).unchanged == done.added


def test_a_minari_datasets_secrets_stay_out_of_the_store(store):
    planted.training("elsewhere")
    folder = export_episodes(open_store("elsewhere").episodes(), "root", format="minari", dataset_id="a-v0").path
    path = folder / "data/metadata.json"
    metadata = json.loads(path.read_text().replace("<secret>", secret("config")))
    assert PLANTED in metadata["env_spec"]
    path.write_text(json.dumps(metadata | {"code_permalink": url("imported")}))
    assert len(import_dataset(folder).added) == 2
    assert secrets_in(text_of(store)) == set()


def test_a_sync_copies_an_old_store_as_it_is_and_names_what_it_holds(old_store, obench):
    done = obench("sync", Path("bucket").absolute().as_uri())
    assert f"Run {episodes_of('training')[0].run_id} holds what looks like a credential, in: config.wandb" in done.err
    assert secrets_in(done.out + done.err) == set()
    assert secrets_in(text_of("bucket")) == PLACES


def test_a_run_resumes_with_a_new_key(any_store):
    run = resume(episodes_of("asker")[0].run_id, policy=Asker(api_key=secret("renewed")))
    assert [len(episode) for episode in run.episodes] == [4]
    with pytest.raises(InputError, match="weights was"):
        other = Asker()
        other.config["weights"] = "other.pt"
        resume(run.run_id, policy=other)


class Keyed(Service):
    """Pays the length of its key and of its session's token, so no replay without them can match."""

    def __init__(self, api_key=None):
        super().__init__(api_key)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(len(self.api_key or "") + len(self._options.get("session_token", ""))), *rest


class Strict(Service):
    def __init__(self, api_key):
        if not api_key.startswith(PLANTED):
            raise PermissionError("The key is wrong")
        super().__init__(api_key)


class KeyedVector(CartPoleVectorEnv):
    def __init__(self, num_envs, max_episode_steps=500, api_key=""):
        super().__init__(num_envs, max_episode_steps)
        self.pay = lambda: len(api_key)  # a plain number would be kept with the state, and so replay

    def step(self, action):
        observations, rewards, *rest = super().step(action)
        return observations, rewards * self.pay(), *rest


class Reading(Service):
    """Pays the number in the file `level`."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(Path(self.level).read_text()), *rest


for kind in (Keyed, Strict, Reading):
    gymnasium.register(f"tests/{kind.__name__}-v0", kind, disable_env_checker=True)
gymnasium.register("tests/KeyedVector-v0", vector_entry_point=KeyedVector)


def recorded(env, **options):
    with RecordEpisodes(env) as env:
        play(env, 0, [0, 0, 0], **options)
    return open_store().episode(env.run_id)


@pytest.mark.parametrize("name", ["tests/Keyed-v0", "tests/Strict-v0"])
def test_an_environment_that_needs_its_key_cannot_verify_until_it_is_given_it(name):
    def make():
        return gymnasium.make(name, api_key=secret("argument"))

    episode = recorded(make())
    check = episode.verify()
    assert (check.outcome, "api_key" in check.detail, "--make-env" in check.detail) == ("cannot_verify", True, True)
    with pytest.raises(CannotVerifyError, match="api_key"):
        episode.env_at(2)
    assert episode.verify(make_env=make).ok


def test_an_environment_that_is_given_another_key_has_diverged():
    episode = recorded(gymnasium.make("tests/Keyed-v0", api_key=secret("argument")))
    assert episode.verify(make_env=lambda: gymnasium.make("tests/Keyed-v0", api_key="short")).outcome == "diverged"


def test_an_environment_finds_a_key_that_was_left_out_where_it_does_by_default(monkeypatch):
    episode = recorded(gymnasium.make("tests/Keyed-v0", api_key=secret("argument")))
    monkeypatch.setitem(gymnasium.registry["tests/Keyed-v0"].kwargs, "api_key", secret("argument"))
    assert episode.verify().ok


def test_an_episode_that_needs_a_secret_option_cannot_verify():
    check = recorded(gymnasium.make("tests/Keyed-v0"), session_token=secret("option")).verify()
    assert (check.outcome, "reset option session_token" in check.detail) == ("cannot_verify", True)


def test_a_whole_vector_that_needs_its_key_cannot_verify():
    with start_run() as run:
        play(
            run.wrap(gymnasium.make_vec("tests/KeyedVector-v0", 2, api_key=secret("argument"))), 0, np.ones((3, 2), int)
        )
    assert {(check.outcome, "api_key" in check.detail) for check in verify_episodes(run.episodes)} == {
        ("cannot_verify", True)
    }


def test_an_exported_path_in_a_home_folder_is_read_from_ones_own(monkeypatch, tmp_path):
    for user, level in (("ada", "1"), ("bo", "1"), ("cy", "2")):
        (tmp_path / user).mkdir()
        (tmp_path / user / "level").write_text(level)
    monkeypatch.setenv("HOME", str(tmp_path / "ada"))
    export_episodes(
        [recorded(gymnasium.make("tests/Reading-v0", api_key=None, level=str(tmp_path / "ada/level")))], "a"
    )
    assert str(tmp_path / "ada") not in text_of("a")
    for user, outcome in (("bo", "match"), ("cy", "cannot_verify"), ("nobody", "cannot_verify")):
        monkeypatch.setenv("HOME", str(tmp_path / user))
        assert open_store("a").episodes()[0].verify().outcome == outcome
