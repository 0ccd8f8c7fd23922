"""Many episodes of one run as arrays, so that no job asks each of them for its start and its end."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise, repeat
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.recorder.runs.attempts import corrected_steps
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.kind import Form, Kind, forms_of_values, kind_of, may_lack_last_observations
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events import KINDS, STEP_TABLES
from observerbench.schemas.events.episodes import EpisodeEnded, EpisodeStarted, episode_id_of, run_id_of
from observerbench.schemas.events.runs import StepsCorrected
from observerbench.schemas.lists import in_lists
from observerbench.schemas.tables.arrow import schema_of
from observerbench.schemas.tables.episode_ids import episode_ids, episode_numbers
from observerbench.storage.log import Log
from observerbench.storage.scan import ChosenEpisodes, Integers, OwnedRows, files_holding, scan

POSITIONED = tuple(table for table, kind in KINDS.items() if "position" in kind.__struct_fields__)
"""The tables whose rows make up an episode's own sequence."""

MOST_EPISODES = 2**15
"""The size of an index that keeps a job's memory small, and still has few row groups in common with the next."""

_IDS_AT_ONCE = 4096
_MISNAMED = "its id does not go with its run and number"


class _Starts(NamedTuple):
    copies: Integers
    ordinals: Integers
    ticks: Integers
    is_atari: NDArray[np.bool_]


class _StandingEnds(NamedTuple):
    """The end that stands for each episode. `rows` has nulls where none does."""

    rows: pa.Table
    ended: NDArray[np.bool_]


class EpisodeIndex:
    """Some distinct episodes of one run, in any order. An episode's *place* is its position among them.

    Each array has an item for each episode, and is read in bulk when it is first asked for. `index[place]` is the
    episode itself. Once `lengths` is read it stays fixed, even while a live episode grows.
    """

    def __init__(self, log: Log, run_id: str, numbers: Integers, lengths: Integers | None = None) -> None:
        self.log = log
        self.run_id = run_id
        self.numbers = numbers
        self._fixed_lengths = np.full(len(numbers), -1) if lengths is None else lengths

    @classmethod
    def of(cls, episodes: Sequence[EpisodeLog]) -> "EpisodeIndex":
        """Index episodes that share one log. One whose length has already been asked for keeps that length."""
        run_id = run_id_of(episodes[0].id)
        numbers = episode_numbers(run_id, pa.array([episode.id for episode in episodes], pa.string()))
        if (numbers < 0).any():
            raise episodes[int(numbers.argmin())].damage(_MISNAMED)
        return cls(episodes[0].log, run_id, numbers, np.array([episode.fixed_length for episode in episodes]))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, place: int | np.integer[Any]) -> EpisodeLog:
        return EpisodeLog(self.log, episode_id_of(self.run_id, int(self.numbers[place])))

    def __iter__(self) -> Iterator[EpisodeLog]:
        for first in range(0, len(self), _IDS_AT_ONCE):
            ids = episode_ids(self.run_id, self.numbers[first : first + _IDS_AT_ONCE])
            yield from map(EpisodeLog, repeat(self.log), ids.to_pylist())

    def take(self, places: NDArray[Any] | slice) -> "EpisodeIndex":
        """Return the index of some of the episodes, by places or by a mask. It keeps what has been read of them."""
        if np.array_equal(numbers := self.numbers[places], self.numbers):
            return self
        lengths = self.lengths if "lengths" in vars(self) else self._fixed_lengths
        part = EpisodeIndex(self.log, self.run_id, numbers, lengths[places])
        if "_starts" in vars(self):
            part._starts = _Starts._make(array[places] for array in self._starts)
        return part

    def in_log(self, log: Log) -> "EpisodeIndex":
        """Return the index of the same episodes in a copy of their log, to send to another process."""
        return EpisodeIndex(log, self.run_id, self.numbers, self.lengths)

    @cached_property
    def chosen(self) -> ChosenEpisodes:
        """The episodes, as `storage/scan.py` takes them."""
        return ChosenEpisodes(self.run_id, self.numbers)

    def ids(self) -> pa.Array:
        return episode_ids(self.run_id, self.numbers)

    @cached_property
    def lengths(self) -> Integers:
        """The steps of each episode: as its end says, or without one as many as there are."""
        lengths = self._fixed_lengths.copy()
        if (unknown := lengths < 0).any():
            lengths[unknown] = self._ends.rows["steps"].fill_null(0).to_numpy()[unknown]
            if (open_ended := unknown & ~self._ends.ended).any():
                lengths[open_ended] = self._count_steps(open_ended)[0]
        return lengths

    @cached_property
    def total_rewards(self) -> NDArray[np.float64]:
        """The return of each episode, which is NaN while only a replay could tell it."""
        rewards: NDArray[np.float64] = self._ends.rows["total_reward"].fill_null(np.nan).to_numpy().copy()
        if (open_ended := ~self._ends.ended).any():
            rewards[open_ended] = self._count_steps(open_ended)[1]
        for place in np.flatnonzero(self.is_atari).tolist():  # a game's may be in the log of its first replay
            rewards[place] = self[place].totals.total_reward
        return rewards

    @property
    def ended(self) -> NDArray[np.bool_]:
        """Whether each episode has an end, and was not resumed after it."""
        return self._ends.ended

    @property
    def complete(self) -> NDArray[np.bool_]:
        """Whether each episode has ended, and `lengths` covers all of its steps."""
        same: NDArray[np.bool_] = self._ends.rows["steps"].fill_null(-1).to_numpy() == self.lengths
        return same

    @property
    def finished(self) -> NDArray[np.bool_]:
        """Whether the environment ended each episode, so that its return is that of a whole one."""
        found = pc.is_in(self._ends.rows["reason"], pa.array(["terminated", "truncated"]))
        return np.asarray(found.to_numpy(), bool)

    @cached_property
    def lacks_last_observation(self) -> NDArray[np.bool_]:
        """Whether each episode ended without its environment giving the last observation."""
        if not may_lack_last_observations(self.log):
            return np.zeros(len(self), bool)
        marks = self.ends(["final_observation_missing"])["final_observation_missing"]
        return np.asarray(marks.fill_null(False).to_numpy() & self.complete, bool)

    @property
    def terminated(self) -> NDArray[np.bool_]:
        """Whether each episode ended as `terminated`."""
        return np.asarray(pc.equal(self._ends.rows["reason"], "terminated").fill_null(False).to_numpy(), bool)

    @cached_property
    def global_steps(self) -> Integers:
        """The run's global step at the end of each episode, or -1 if that was not recorded."""
        return corrected_steps(self.log.events(StepsCorrected), self.numbers, self.ends(["global_step", "ended_at"]))

    @property
    def copies(self) -> Integers:
        """The `env_index` of each episode, or 0 if it has none."""
        return self._starts.copies

    @property
    def ordinals(self) -> Integers:
        """Each episode's number among those of its copy. In format 1 a run is one copy."""
        return self._starts.ordinals

    @property
    def ticks(self) -> Integers:
        """Each episode's first tick, which counts the steps of its vector before it, or -1 if that was not recorded."""
        return self._starts.ticks

    @property
    def is_atari(self) -> NDArray[np.bool_]:
        """Whether each episode's steps are in `atari_steps`, and not in `env_steps`."""
        return self._starts.is_atari

    def by_table(self) -> Iterator[tuple[str, "EpisodeIndex"]]:
        """Yield each stretch of episodes whose steps are in one table. That is this index, unless it mixes both."""
        if not self.log.files("atari_steps"):
            yield "env_steps", self
        elif not self.log.files("env_steps"):
            yield "atari_steps", self
        else:
            edges = [0, *(np.flatnonzero(np.diff(self.is_atari)) + 1).tolist(), len(self)]
            for first, stop in pairwise(edges):
                table = "atari_steps" if self.is_atari[first] else "env_steps"
                yield table, self if stop - first == len(self) else self.take(slice(first, stop))

    def kinds(self) -> list[tuple[Kind, Integers]]:
        """Return each kind of recording among the episodes, with the places of those that are of that kind."""
        found: dict[Kind, list[Integers]] = {}
        left = np.ones(len(self), bool)
        while left.any():
            first = int(left.argmax())
            kind = kind_of(self[first])
            if kind.is_atari:  # each game's own start tells its form
                places = np.array([first])
            else:
                attached = (self.copies >= kind.copies.start) & (self.copies < kind.copies.stop)
                places = np.flatnonzero(left & ~self.is_atari & (attached | (self.copies == self.copies[first])))
            found.setdefault(kind, []).append(places)
            left[places] = False
        return [(kind, np.sort(np.concatenate(places))) for kind, places in found.items()]

    def of_form(self, form: Form) -> list[tuple[Kind, Integers]]:
        """Return those of `kinds` that have this form of values. It costs nothing in a run that cannot have any."""
        if form not in forms_of_values(self.log):
            return []
        return [(kind, places) for kind, places in self.kinds() if kind.form is form]

    def starts(self, columns: Sequence[str]) -> pa.Table:
        """Return these columns of `episode_starts`, with a row for each episode. Raises unless each has one start.

        The column `env` has each first observation, so take it for a few episodes at a time.
        """
        rows, places = self._gather(EpisodeStarted, columns)
        self._check_one_start_each(np.bincount(places, minlength=len(self)))
        return rows.take(places.argsort())

    def ends(self, columns: Sequence[str]) -> pa.Table:
        """Return these columns of `episode_ends`, with a row for each episode.

        That is its latest end. The row is all nulls if it has none, or was resumed after it.
        """
        rows, places = self._gather(EpisodeEnded, list(dict.fromkeys(["position", *columns])))
        positions = rows["position"].to_numpy()
        latest = np.full(len(self), -1)
        np.maximum.at(latest, places, positions)
        for resumes in self.scan("episode_resumes", ["position"]):
            np.maximum.at(latest, resumes.places, resumes.rows["position"].to_numpy())
        standing = np.flatnonzero(positions == latest[places])
        found = np.full(len(self), -1)
        found[places[standing]] = standing
        return rows.select(list(columns)).take(pa.array(found, mask=found < 0))

    def scan(self, table: str, columns: Sequence[str] | None) -> Iterator[OwnedRows]:
        """Yield the episodes' rows of any table, in the order written, with the place of each row's episode."""
        return scan(self.log, table, self.chosen, columns)

    def check_files(self) -> None:
        """Check the hash of every file that could hold one of the episodes."""
        self.log.check_files(lambda: files_holding(self.log, None, self.chosen))

    def faults(self) -> dict[int, DamagedError]:
        """Return what is wrong with each episode that is not whole, by its place. A damaged file raises.

        A whole episode has one valid start, uses each position from 0 up once, and has its steps in order, as many as
        its end says.
        """
        found: dict[int, str] = {}
        positions, steps = _Sequences(), _Sequences()
        for table in POSITIONED:
            for rows, places in self.scan(table, ["position", "step"] if table in STEP_TABLES else ["position"]):
                positions.add(places, rows["position"].to_numpy())
                if table in STEP_TABLES:
                    steps.add(places, rows["step"].to_numpy())
        for place in np.flatnonzero(steps.counts(len(self)) != self.lengths).tolist():
            found[place] = "its end does not agree with its steps"
        for place, step in steps.first_gaps(in_any_order=False).items():
            found[place] = f"step {step} is missing or out of order"
        for place, position in positions.first_gaps(in_any_order=True).items():
            found[place] = f"event {position} of its sequence is missing or repeated"
        found |= self._start_faults()
        return {place: self[place].damage(found[place]) for place in sorted(found)}

    def check(self) -> None:
        """Raise `DamagedError` unless every file that holds the episodes is sound, and every episode is whole."""
        self.check_files()
        if faults := self.faults():
            raise faults[min(faults)]

    @cached_property
    def _starts(self) -> _Starts:
        # A row group at a time, as the column `atari` takes hundreds of bytes for each episode even where it is null.
        copies, ordinals, ticks, counts = (np.zeros(len(self), np.int64) for _ in range(4))
        starts = _Starts(copies, ordinals, ticks, is_atari=np.zeros(len(self), bool))
        for rows, places in self.scan("episode_starts", ["index", "env_index", "ordinal", "tick", "atari"]):
            np.add.at(counts, places, 1)
            starts.copies[places], starts.ordinals[places] = copies_and_ordinals(rows)
            starts.ticks[places] = rows["tick"].fill_null(-1).to_numpy()
            starts.is_atari[places] = rows["atari"].is_valid().to_numpy()
        self._check_one_start_each(counts)
        return starts

    def _check_one_start_each(self, counts: Integers) -> None:
        if (wrong := np.flatnonzero(counts != 1)).size:
            raise self[wrong[0]].damage(f"it has {counts[wrong[0]]} start events, and needs one valid one")

    @cached_property
    def _ends(self) -> _StandingEnds:
        rows = self.ends(["steps", "total_reward", "reason"])
        return _StandingEnds(rows, rows["steps"].is_valid().to_numpy())

    def _gather(self, kind: type[EpisodeStarted | EpisodeEnded], columns: Sequence[str]) -> OwnedRows:
        pieces = list(self.scan("episode_starts" if kind is EpisodeStarted else "episode_ends", columns))
        if not pieces:
            return OwnedRows(schema_of(kind).empty_table().select(list(columns)), np.empty(0, np.int64))
        rows = pa.concat_tables([piece.rows for piece in pieces], promote_options="permissive")
        return OwnedRows(rows, np.concatenate([piece.places for piece in pieces]))

    def _count_steps(self, wanted: NDArray[np.bool_]) -> tuple[Integers, NDArray[np.float64]]:
        """Return how many steps these episodes really have, and the sums of their rewards in the recorder's order."""
        chosen = ChosenEpisodes(self.run_id, self.numbers[wanted])
        steps, rewards = np.zeros(len(chosen), np.int64), np.zeros(len(chosen))
        for table in STEP_TABLES:
            for rows, places in scan(self.log, table, chosen, ["reward"]):
                np.add.at(steps, places, 1)
                with np.errstate(all="ignore"):
                    np.add.at(rewards, places, rows["reward"].to_numpy())
        return steps, rewards

    def _start_faults(self) -> dict[int, str]:
        found: dict[int, str] = {}
        counts = np.zeros(len(self), np.int64)
        for rows, places in self.scan("episode_starts", ["run_id", "index", "atari", "env"]):
            np.add.at(counts, places, 1)
            named = pc.and_(pc.equal(rows["run_id"], self.run_id), pc.equal(rows["index"], self.numbers[places]))
            misnamed = places[~named.fill_null(False).to_numpy()]
            found |= dict.fromkeys(misnamed.tolist(), _MISNAMED)
            invalid = places[rows["atari"].is_valid().to_numpy() == rows["env"].is_valid().to_numpy()]
            found |= dict.fromkeys(invalid.tolist(), "its start event is not valid")
        for place in np.flatnonzero(counts != 1).tolist():
            found[place] = f"it has {counts[place]} start events, and needs one valid one"
        return found


def copies_and_ordinals(starts: pa.Table) -> tuple[Integers, Integers]:
    """Return the `copies` and the `ordinals` of some rows of `episode_starts`."""
    return starts["env_index"].fill_null(0).to_numpy(), pc.coalesce(starts["ordinal"], starts["index"]).to_numpy()


def index_of_run(log: Log) -> EpisodeIndex:
    """Index all of a run's episodes, by number."""
    found = [np.empty(0, np.int64)]
    for rows in log.rows("episode_starts", columns=["episode_id"]):
        found.append(episode_numbers(log.name, ids := rows["episode_id"].combine_chunks()))
        if (found[-1] < 0).any():
            raise EpisodeLog(log, ids[found[-1].argmin()].as_py()).damage(_MISNAMED)
    numbers = np.sort(np.concatenate(found))
    return EpisodeIndex(log, log.name, numbers[np.diff(numbers, prepend=-1) > 0])


def index_of_copies(log: Log, run_id: str, copies: range) -> EpisodeIndex:
    """Index all the episodes that the log has of these copies, in the order of their first steps."""
    numbers = [np.empty(0, np.int64)]
    for rows in log.rows("episode_starts", columns=["index", "env_index"]):
        copy = rows["env_index"].fill_null(0).to_numpy()
        numbers.append(rows["index"].to_numpy()[(copy >= copies.start) & (copy < copies.stop)])
    return EpisodeIndex(log, run_id, np.unique(np.concatenate(numbers)))


def index_episodes(episodes: Iterable[EpisodeLog], most: int = MOST_EPISODES) -> Iterator[EpisodeIndex]:
    """Yield indexes of distinct episodes, in the order given: one for each stretch of at most `most` of one run."""
    for _, of_one_run in groupby(episodes, attrgetter("log")):
        yield from map(EpisodeIndex.of, in_lists(of_one_run, most))


def in_order_of_ids(indexes: Iterable[EpisodeIndex]) -> list[EpisodeIndex]:
    """Return indexes of the same episodes, each once, by run and then by number. They keep no fixed length.

    An episode that comes in several logs of its run is taken from the last.
    """
    of_run: defaultdict[str, list[tuple[Log, Integers]]] = defaultdict(list)
    for index in indexes:
        of_run[index.run_id].append((index.log, index.numbers))
    ordered = []
    for run_id, given in sorted(of_run.items()):
        logs = list(dict.fromkeys(log for log, _ in given))
        numbers, firsts = np.unique(np.concatenate([some for _, some in given])[::-1], return_index=True)
        sources = np.repeat([logs.index(log) for log, _ in given], [len(some) for _, some in given])[::-1][firsts]
        edges = np.union1d(np.flatnonzero(np.diff(sources)) + 1, np.arange(0, len(numbers), MOST_EPISODES))
        for first, stop in pairwise([*edges.tolist(), len(numbers)]):
            ordered.append(EpisodeIndex(logs[sources[first]], run_id, numbers[first:stop]))
    return ordered


def distinct_indexes(episodes: Iterable[EpisodeLog]) -> tuple[list[EpisodeIndex], Integers]:
    """Index episodes that come in any order and may repeat, each of them once and as the files have them.

    Also return, for each episode given, its position among those of all the indexes. Only a few are held at a time.
    """
    given: defaultdict[tuple[Log, str], list[Integers]] = defaultdict(list)
    total = 0
    for some in in_lists(enumerate(episodes), _IDS_AT_ONCE):
        of_logs: defaultdict[Log, dict[int, EpisodeLog]] = defaultdict(dict)
        for position, episode in some:
            of_logs[episode.log][position] = episode
        for of_log in of_logs.values():
            index = EpisodeIndex.of(list(of_log.values()))
            given[index.log, index.run_id].append(np.stack([list(of_log), index.numbers, index._fixed_lengths]))
        total += len(some)
    indexes: list[EpisodeIndex] = []
    positions, count = np.empty(total, np.int64), 0
    for (log, run_id), pieces in given.items():
        places, numbers, lengths = np.concatenate(pieces, axis=1)
        _, firsts, ranks = np.unique(numbers, return_index=True, return_inverse=True)
        positions[places] = count + ranks
        count += len(firsts)
        whole = EpisodeIndex(log, run_id, numbers, lengths)
        indexes += [whole.take(firsts[at : at + MOST_EPISODES]) for at in range(0, len(firsts), MOST_EPISODES)]
    return indexes, positions


class _Sequences:
    """Numbers that should count up from 0 in each episode, held as intervals of consecutive ones."""

    def __init__(self) -> None:
        self._intervals = [np.empty((3, 0), np.int64)]  # each one's place, first number and length

    def add(self, places: Integers, numbers: Integers) -> None:
        breaks = (places[1:] != places[:-1]) | (numbers[1:] != numbers[:-1] + 1)
        firsts = np.append(0, np.flatnonzero(breaks) + 1)
        self._intervals.append(np.stack([places[firsts], numbers[firsts], np.diff(firsts, append=len(places))]))

    def counts(self, episodes: int) -> Integers:
        places, _, lengths = np.concatenate(self._intervals, axis=1)
        return np.bincount(places, lengths, episodes).astype(np.int64)

    def first_gaps(self, *, in_any_order: bool) -> dict[int, int]:
        """Return the first number that is not where it should be, by the place of each episode that has one."""
        intervals = np.concatenate(self._intervals, axis=1)
        order = np.lexsort(intervals[1::-1]) if in_any_order else intervals[0].argsort(kind="stable")
        places, firsts, lengths = intervals[:, order]
        before = lengths.cumsum() - lengths
        expected = before - before[places.searchsorted(places)]
        wrong = np.flatnonzero(firsts != expected)[::-1]
        return dict(zip(places[wrong].tolist(), expected[wrong].tolist(), strict=True))
