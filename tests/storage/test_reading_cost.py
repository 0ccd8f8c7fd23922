"""A read touches the files of what it returns, and no others."""

import gymnasium
import pytest

from observerbench import RecordEpisodes, open_store
from observerbench.storage.table_file import TableFile
from tests.support.stores import cartpole_run, small_segments


@pytest.fixture
def touched(monkeypatch):
    """The sealed files that have been hashed, as each is before any use."""
    paths, check = set(), TableFile.check_hash

    def noting(file):
        paths.update([file.path] * (file.memory is None))
        return check(file)

    monkeypatch.setattr(TableFile, "check_hash", noting)
    return paths


def test_an_episode_past_the_ten_thousandth_costs_what_an_earlier_one_does(touched, store):
    with small_segments(2000), RecordEpisodes(gymnasium.make("CartPole-v1", max_episode_steps=1)) as env:
        for index in range(10_100):
            env.reset(seed=None if index else 0)
            env.step(0)
    assert len(list(store.glob("runs/*/*.segment"))) >= 10
    for index in (1005, 5500, 10_050):  # as text, 10050 lies between 1005 and 1006
        touched.clear()
        assert len(open_store().episode(f"{env.run_id}-{index}").arrays()["observations"]) == 2
        assert len({path.parent for path in touched if path.stem.startswith(("episode_", "env_steps"))}) == 1


@pytest.fixture(scope="module")
def with_open_episode(tmp_path_factory):
    """Two whole episodes, and one whose steps are sealed and whose end was never written."""
    cartpole_run(store := tmp_path_factory.mktemp("open"), limit=5)
    with RecordEpisodes(gymnasium.make("CartPole-v1"), store) as env:
        with small_segments(2):
            env.reset(seed=0)
            for _ in range(6):
                env.step(0)
        yield store


@pytest.mark.parametrize(
    "command",
    [
        ["ls"],
        ["ls", "--where", "steps > 3"],
        ["sql", "select steps from episodes"],
        ["sql", "select 'steps' as objects from runs -- from steps"],
        ["sql", "pivot episodes on policy using sum(steps) group by seed"],
    ],
)
def test_a_question_about_runs_or_episodes_opens_no_step_file(command, with_open_episode, touched, obench):
    obench(*command, "--store", with_open_episode)
    tables = {path.stem for path in touched}
    assert "run_starts" in tables
    assert "env_steps" not in tables


def test_an_open_episode_is_totalled_without_its_steps(with_open_episode, touched):
    found = open_store(with_open_episode).sql("select steps, total_reward from episodes where end_reason is null")
    assert found.to_pylist() == [{"steps": 6, "total_reward": 6}]
    assert "env_steps" not in {path.stem for path in touched}


@pytest.mark.parametrize(
    "query",
    [
        "select count(*) from STEPS",
        'select count(*) from main."steps"',
        "with all_ as (from steps) select (select count(*) from all_)",
        "select count(*) from query_table('st' || 'eps')",
        "create table kept as from steps; select count(*) from kept",
    ],
)
def test_a_view_is_found_however_it_is_named(query, with_open_episode, touched):
    assert open_store(with_open_episode).sql(query)[0].to_pylist() == [16]
    assert "env_steps" in {path.stem for path in touched}
