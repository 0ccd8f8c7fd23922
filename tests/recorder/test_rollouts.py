"""`run.log_rollout`, held against the loops whose arrays it is given. JAX and torch are in `tests/peers`."""

import shutil
from dataclasses import dataclass

import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium.vector import AutoresetMode

from observerbench import (
    CannotVerifyError,
    InputError,
    TransitionDataset,
    export_episodes,
    import_dataset,
    open_store,
    start_run,
    transition_batches,
    verify_episodes,
)
from observerbench.schemas.errors import ObenchWarning
from tests.support.loops import assert_same_episodes, gymnasium_loop, stored_by_agent

STEPS, COPIES = 60, 3


def poles(mode):
    options = {"autoreset_mode": mode}
    return gymnasium.make_vec("CartPole-v1", COPIES, "sync", options, max_episode_steps=16)


def played(mode=AutoresetMode.SAME_STEP, true_finals=True):
    """Return what a bare loop saw, by episode, and the same as the arguments of `log_rollout`."""
    kept, envs = gymnasium_loop(poles(mode), STEPS), poles(mode)
    envs.action_space.seed(0)
    shown, rewards, terminations, truncations = map(np.array, zip(*kept.returned, strict=True))
    ended, after = terminations | truncations, shown.copy()
    rollout = {
        "observations": np.concatenate([envs.reset(seed=0)[0][None], shown[:-1]]),
        "actions": np.array([envs.action_space.sample() for _ in range(STEPS)]),
        "rewards": rewards,
        "next_observations": after,
        "terminations": terminations,
        "truncations": truncations,
        "extras": {"value": np.add.outer(np.arange(STEPS), np.arange(COPIES)).astype(np.float32)},
    }
    if mode == AutoresetMode.NEXT_STEP:
        rollout["valid"] = ~np.concatenate([np.zeros((1, COPIES), bool), ended[:-1]])
    elif true_finals:
        for step, copy in np.argwhere(ended):
            after[step, copy] = kept.infos[step + 1]["final_obs"][copy]
    assert terminations.any() and truncations.any()
    return kept, rollout


def cut(rollout, steps):
    return {name: cut(item, steps) if isinstance(item, dict) else item[steps] for name, item in rollout.items()}


def logged(rollout, length=STEPS):
    with start_run() as run:
        for first in range(0, STEPS, length):
            run.log_rollout(**cut(rollout, slice(first, first + length)), env_id="poles")
    return run


def of_copy(run, copy):
    return run.store.episodes(run.run_id, where=f"env_index = {copy}")


@pytest.mark.slow
@pytest.mark.parametrize("length", [STEPS, 7, 1])
@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_episodes_are_those_of_the_loop_however_its_steps_are_divided(mode, length):
    kept, rollout = played(mode)
    run = logged(rollout, length)
    for copy in range(COPIES):
        assert_same_episodes([part for one in of_copy(run, copy) for part in stored_by_agent(one)], kept.of(copy))
    ends = run.store.sql("select global_step, env_index, game from episodes where finished order by all").to_pylist()
    expected = np.argwhere(rollout["terminations"] | rollout["truncations"]).tolist()
    assert ends == [{"global_step": (step + 1) * COPIES, "env_index": copy, "game": "poles"} for step, copy in expected]


def test_a_rollout_outlasts_the_process_once_it_returns(store, tmp_path):
    with start_run(store=store) as run:
        run.log_rollout(**played()[1])
        shutil.copytree(store, tmp_path / "killed")
    assert sum(map(len, open_store(tmp_path / "killed").episodes())) == STEPS * COPIES


def test_its_episodes_cannot_be_verified_and_say_why():
    run = logged(played()[1])
    assert {(result.outcome, result.detail) for result in verify_episodes(run.episodes)} == {
        (
            "cannot_verify",
            "poles cannot be played again, because run.log_rollout was given only its arrays, and no environment.",
        )
    }
    for replay in (run.episodes[0].env_at, run.episodes[0].frame):
        with pytest.raises(CannotVerifyError, match="log_rollout"):
            replay(0)


@dataclass
class Observation:
    cart: np.ndarray
    pole: tuple


def test_nested_values_come_back_in_their_form():
    kept, rollout = played()
    for name in ("observations", "next_observations"):
        rollout[name] = Observation(rollout[name][..., :2], (rollout[name][..., 2], rollout[name][..., 3] > 0))
    with start_run() as run:
        run.log_rollout(**rollout)
    stored, bare = run.episodes[0].arrays()["observations"], np.array(kept.of(0)[0]["observations"])
    assert np.array_equal(stored["cart"], bare[:, :2]) and np.array_equal(stored["pole"][1], bare[:, 3] > 0)


def test_a_rollout_that_starts_afresh_abandons_the_open_episodes_and_other_names_go_apart():
    rollout = cut(played()[1], slice(5))
    with start_run() as run:
        run.log_rollout(**rollout)
        run.log_rollout(**rollout, split="development")
        with pytest.warns(ObenchWarning, match="does not begin where"):
            run.log_rollout(**rollout)
    found = run.store.sql("select distinct split, end_reason, steps, global_step from episodes order by all")
    assert [tuple(row.values()) for row in found.to_pylist()] == [
        ("development", "interrupted", 5, 30),
        ("train", "abandoned", 5, 15),
        ("train", "interrupted", 5, 30),
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: {"rewards": r["rewards"][:, 0]}, r"rewards must have the shape \[T, N\].*\[60\]"),
        (lambda r: {"actions": r["actions"].T}, r"actions has the shape \[3, 60\].*\[60, 3\]"),
        (lambda r: {"actions": None}, "actions must be .* NoneType"),
        (lambda r: {"observations": {"a": r["observations"][1:]}}, r"observations\['a'\] has the shape \[59, 3, 4\]"),
        (lambda r: {"next_observations": r["observations"].astype(float)}, r"float32\[4\].*float64\[4\]"),
        (lambda r: {"terminations": r["rewards"] / 2}, "terminations must hold only .* 0.5"),
        (lambda r: {"terminations": np.roll(r["terminations"], 1, 0)}, "no episode ended between them"),
        (lambda r: {"truncations": r["observations"]}, "truncations must have the shape of rewards"),
        (lambda r: {"extras": {"value": r["rewards"][0]}}, r"extras\['value'\] has the shape \[3\]"),
        (lambda r: {"extras": [1]}, "extras must be a dictionary"),
        (lambda r: {"env_id": 3}, "env_id must be a name"),
        (lambda r: {"split": "eval"}, "Unknown split"),
    ],
)
def test_what_does_not_fit_is_named_and_nothing_of_it_is_recorded(change, message):
    rollout = played()[1]
    with start_run() as run:
        with pytest.raises(InputError, match=message):
            run.log_rollout(**rollout | change(rollout))
        run.log_rollout(**rollout)
        with pytest.raises(InputError, match=r"actions is float64\[\], but was int64\[\]"):
            run.log_rollout(**rollout | {"actions": rollout["rewards"]})
    assert sum(map(len, run.episodes)) == STEPS * COPIES


def test_it_is_told_if_last_observations_were_kept_before_they_were_known_to_be_missing():
    with pytest.warns(ObenchWarning) as warned:
        logged(played(true_finals=False)[1], 1)
    assert sum("before that could be known" in str(one.message) for one in warned) == 1


class TestMissingLastObservations:
    """`next_observations` are what an environment that resets in the same step returns."""

    @pytest.fixture
    def recording(self):
        kept, rollout = played(true_finals=False)
        with pytest.warns(ObenchWarning, match="recorded as missing"):
            run = logged(rollout, 25)
        bare = {
            one.episode_id: its for n in range(COPIES) for one, its in zip(of_copy(run, n), kept.of(n), strict=True)
        }
        return run, bare

    def expected_transitions(self, bare):
        rows = []
        for episode in bare.values():
            (terminated, truncated), seen = episode["ends"][-1], list(episode["observations"])
            steps = len(episode["actions"]) - (truncated and not terminated)
            if terminated:
                seen[-1] = np.zeros(4)
            rows += [(*seen[step], *seen[step + 1], terminated and step == steps - 1) for step in range(steps)]
        return sorted(rows)

    def test_they_are_marked_and_no_read_of_an_episode_makes_them_up(self, recording):
        run, bare = recording
        rows = run.store.sql("from episodes").to_pylist()
        assert all(
            row["final_observation_missing"] == row["finished"] == (not row["final_observation_json"]) for row in rows
        )
        for episode in run.episodes:
            seen, arrays = bare[episode.episode_id]["observations"], episode.arrays("agent")
            assert np.array_equal(arrays["observations"], seen[:-1] if episode.finished else seen)
            assert len(arrays["final_observations"]) == (not episode.finished) and len(arrays["rewards"]) == len(
                episode
            )
        assert {result.outcome for result in verify_episodes(run.episodes)} == {"cannot_verify"}

    def test_training_reads_keep_a_terminal_step_leave_out_a_truncated_one_and_say_so(self, recording):
        run, bare = recording
        with pytest.warns(ObenchWarning, match="zeros hold the place .* last step is left out"):
            dataset = TransitionDataset(run.episodes, extras=["value"])
        items = [dataset[index] for index in range(len(dataset))]
        with pytest.warns(ObenchWarning, match="zeros hold the place"):
            (batch,) = transition_batches(run.episodes, batch_size=1000)
        names = ("observations", "next_observations", "terminations")
        for rows in ([[item[name] for name in names] for item in items], zip(*map(batch.get, names), strict=True)):
            assert sorted((*before, *after, ended) for before, after, ended in rows) == self.expected_transitions(bare)
        values = {
            tuple(seen): value
            for one in bare.values()
            for seen, value in zip(one["observations"], one["value"], strict=False)
        }
        assert all(item["extras"]["value"] == values[tuple(item["observations"])] for item in items)

    def test_exports_do_the_same_and_an_archive_keeps_the_marks(self, recording):
        run, bare = recording
        with pytest.warns(ObenchWarning, match="zeros hold the place"):
            table = pq.read_table(export_episodes(run.episodes, "flat.parquet", format="parquet").path).to_pylist()
        found = sorted((*row["observation"], *row["next_observation"], row["terminated"]) for row in table)
        assert found == self.expected_transitions(bare)
        with pytest.warns(ObenchWarning, match="zeros hold the place"):
            assert export_episodes(run.episodes, "minari", format="minari", dataset_id="poles-v0").steps == len(found)
        import_dataset(export_episodes(run.episodes, "archive.zip").path, store="imported")
        query = "select episode_id, final_observation_missing from episodes order by 1"
        assert open_store("imported").sql(query).equals(run.store.sql(query))
