"""Few conditionals ask which kind a recording is. The rest of the code dispatches on `Kind`."""

from pathlib import Path

import pytest

from tests.project.kind_questions import questions_in, questions_in_source

MOST_QUESTIONS = 60


@pytest.mark.slow
def test_few_conditionals_ask_which_kind_a_recording_is():
    found = questions_in_source(Path(__file__).parents[2])
    assert any(line.startswith("replay/episodes/kind.py") for line in found)
    assert len(found) <= MOST_QUESTIONS, "\n".join(found)


@pytest.mark.parametrize(
    "body",
    [
        "if episode.atari is None: pass",
        "x = 1 if start.origin.in_order else 2",
        "x = [one for one in episodes if one.start.env]",
        "x = start.atari and start.atari.ram",
        "assert described.vector is not None",
        "while run.task == TRAINING_TASK: pass",
        "if run.task in ('gymnasium', 'minari'): pass",
        "if table == 'env_steps': pass",
        "if any(vector.kind == 'whole' or vector.wrappers for vector in vectors): pass",
        "if kind_of(episode).is_atari: pass",
        "if found is Form.CONSOLE: pass",
        "match kind.replays:\n        case _: pass",
        "game, count = kind.is_atari, 1\n    if count and not game: pass",
        "self._game = kind.is_atari\ndef later(self):\n    if self._game: pass",
    ],
)
def test_each_way_of_asking_counts_once(body):
    assert len(questions_in(f"def asking():\n    {body}")) == 1


@pytest.mark.parametrize(
    "body",
    ["if episode.atari.ram == ram: pass", "x = READERS[kind.form](episode)", "if request.replays or self.env: pass"],
)
def test_dispatch_and_other_questions_do_not_count(body):
    assert not questions_in(f"def asking():\n    {body}")
