"""Generated datasets cross the border both ways, and Minari's own reader says what is in its files."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import HealthCheck, given, reject, settings
from minari import MinariDataset
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from observerbench import RecordEpisodes, export_episodes, import_dataset, open_store
from observerbench.inspection.episode import log_of
from observerbench.replay.episodes.values import stored_infos
from observerbench.schemas.values import decode
from tests.datasets import generated

FIELDS = ("observations", "actions", "rewards", "terminations", "truncations")
quick = settings(max_examples=20, suppress_health_check=list(HealthCheck))


def plain(value):
    """What counts as equal: numbers and text, exactly, in nested lists. Minari gives HDF5's text as bytes."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.decode() if isinstance(value, bytes) else "nan" if value != value else value


def dtypes(value):
    if isinstance(value, dict | tuple):
        return {key: dtypes(item) for key, item in (value.items() if isinstance(value, dict) else enumerate(value))}
    return getattr(value, "dtype", np.dtype(object))


def flat(tree, above=()):
    found = {}
    for key, value in tree.items():
        found |= flat(value, (*above, key)) if isinstance(value, dict) and value else {(*above, key): value}
    return found


def batch(space, values):
    if isinstance(space, spaces.Dict):
        return {key: batch(item, [value[key] for value in values]) for key, item in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(batch(item, [value[index] for value in values]) for index, item in enumerate(space))
    return values if isinstance(space, spaces.Text) else np.array(values)


def buffer_of(script, observation_space, action_space):
    last = np.arange(len(script.actions)) == len(script.actions) - 1
    return EpisodeBuffer(
        seed=script.seed,
        options=script.options,
        observations=batch(observation_space, script.observations),
        actions=batch(action_space, script.actions),
        rewards=script.rewards,
        terminations=last & script.terminated,
        truncations=last & (not script.terminated),
        infos=script.infos,
    )


def written_by_minari(path, pair, buffers, form):
    storage = MinariStorage.new(path, *pair, data_format=form, jpeg_encoding=False)
    storage.update_metadata({"dataset_id": "made-v0", "minari_version": "0.5.4"})
    storage.update_episodes(buffers)


def read_by_minari(path):
    """For each episode, its data, its metadata, and the leaves of the reset's info and of each step's."""
    dataset = MinariDataset(path)
    for number, metadata in enumerate(dataset.storage.get_episode_metadata(range(len(dataset)))):
        episode = dataset[number]  # alone, as Minari cannot read Arrow episodes together whose infos differ
        columns = dict(episode.infos or {})
        masks, columns = flat(columns.pop("obench_present", {})), flat(columns)
        infos = [
            flat_row({keys: column[row] for keys, column in columns.items() if keys not in masks or masks[keys][row]})
            for row in range(len(episode) + 1)
        ]
        yield episode, metadata, infos


def flat_row(row):
    """Minari reads a nested info in Arrow as an array of dictionaries, with its arrays flattened."""
    found = {}
    for keys, value in row.items():
        value = value.item() if getattr(value, "dtype", None) == np.dtype(object) and not value.shape else value
        found |= flat(value, keys) if isinstance(value, dict) else {keys: value}
    return found


def infos_of(episode):
    return [flat(info) for info in stored_infos(log_of(episode))]


def options_of(episode):
    return decode(log_of(episode).start.env.options)


def assert_same_arrays(ours, theirs):
    for name in FIELDS:
        assert plain(ours[name]) == plain(getattr(theirs, name)), name
        assert dtypes(ours[name]) == dtypes(getattr(theirs, name)), name


def assert_equal_or_named(name, given, found, notes):
    """Both are leaves. Nothing may be made up, either."""
    assert found.keys() <= given.keys()
    for keys, value in given.items():
        if keys in found:
            assert plain(found[keys]) == plain(value), keys
        else:
            places = (name + "".join(f"[{key!r}]" for key in keys[:depth]) for depth in (1, len(keys)))
            assert any(f"{place} is left out" in note for place in places for note in notes), keys


@pytest.mark.slow
@pytest.mark.parametrize("form", ["hdf5", "arrow", pytest.param("parquet", marks=pytest.mark.sweep)])
@quick
@given(dataset=generated.datasets(generated.REGULAR_OPTIONS, generated.regular_infos))
def test_what_minari_wrote_is_imported_as_it_reads_it_and_exported_again_unchanged(form, dataset):
    *pair, scripts = dataset
    with tempfile.TemporaryDirectory(dir=".") as folder:
        data, store = Path(folder, "data").absolute(), Path(folder, "store")
        written_by_minari(data, pair, [buffer_of(script, *pair) for script in scripts], form)
        source = list(read_by_minari(data))
        import_dataset(data, store=store)
        episodes = open_store(store).episodes()
        out = export_episodes(episodes, folder, format="minari", dataset_id="again-v0").path / "data"
        for script, episode, (theirs, metadata, infos), again in zip(
            scripts, episodes, source, read_by_minari(out), strict=True
        ):
            assert episode.seed == script.seed == metadata.get("seed") == again[1].get("seed")
            assert plain(options_of(episode) or {}) == plain(metadata.get("options", {})) == plain(script.options or {})
            assert plain(again[1].get("options", {})) == plain(script.options or {})
            assert_same_arrays(episode.arrays(), theirs)
            assert_same_arrays(episode.arrays(), again[0])
            given = [{keys: column[row] for keys, column in flat(script.infos).items()} for row in range(len(infos))]
            assert plain(infos_of(episode)) == plain(given) == plain(again[2])
            for ours, read in zip(infos_of(episode), infos, strict=True):
                assert plain({k: np.ravel(v) for k, v in ours.items()}) == plain(
                    {k: np.ravel(v) for k, v in read.items()}
                )


@pytest.mark.slow
@pytest.mark.parametrize("form", ["hdf5", "arrow"])
@quick
@given(dataset=generated.datasets(generated.ANY_OPTIONS, generated.any_infos))
def test_what_we_recorded_reaches_minari_equal_or_named_and_comes_back(form, dataset):
    *pair, scripts = dataset
    with tempfile.TemporaryDirectory(dir=".") as folder:
        with RecordEpisodes(generated.Scripted(*pair, scripts), store=Path(folder, "store")) as env:
            for script in scripts:
                env.reset(seed=script.seed, options=script.options)
                for action in script.actions:
                    env.step(action)
        episodes = open_store(Path(folder, "store")).episodes()
        done = export_episodes(episodes, folder, format="minari", dataset_id="ours-v0")
        read = list(read_by_minari(data := done.path / "data"))
        if form == "arrow":
            data = copied_to_arrow(read, pair, Path(folder, "arrow").absolute())
        import_dataset(data, store=Path(folder, "back"))
        for script, (theirs, metadata, infos), back in zip(
            scripts, read, open_store(Path(folder, "back")).episodes(), strict=True
        ):
            assert_same_arrays(vars_of(buffer_of(script, *pair)), theirs)
            assert_same_arrays(back.arrays(), theirs)
            assert metadata.get("seed") == back.seed == script.seed
            options = flat(metadata.get("options", {}))
            assert_equal_or_named("options", flat(script.options or {}), options, done.notes)
            if form == "hdf5":
                assert plain(options_of(back)) == plain(script.options)
            else:
                assert plain(flat(options_of(back) or {})) == plain(options)
            for told, found in zip(script.infos, infos, strict=True):
                assert_equal_or_named("info", flat(told), found, done.notes)
            assert plain(infos_of(back)) == plain(infos)


def vars_of(buffer):
    return {name: getattr(buffer, name) for name in FIELDS} | {"rewards": np.array(buffer.rewards)}


def copied_to_arrow(read, pair, path):
    """By Minari, which keeps text in lists and has no complex numbers or empty arrays there."""

    def listed(tree):
        if isinstance(tree, dict):
            return {key: listed(item) for key, item in tree.items()}
        if tree.dtype.kind == "c" or not tree.size:
            reject()
        return plain(tree) if tree.dtype == object else tree

    buffers = [
        EpisodeBuffer(
            seed=metadata.get("seed"),
            options=plain_options(metadata.get("options")),
            infos=listed(episode.infos),
            **{name: getattr(episode, name) for name in FIELDS},
        )
        for episode, metadata, _ in read
    ]
    written_by_minari(path, pair, buffers, "arrow")
    return path


def plain_options(tree):
    if isinstance(tree, dict):
        return {key: plain_options(item) for key, item in tree.items()}
    if np.iscomplexobj(tree):
        reject()
    return tree.tolist() if isinstance(tree, np.ndarray | np.generic) else tree
