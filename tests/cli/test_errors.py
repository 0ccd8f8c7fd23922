"""Bad input gets one message and the right exit status."""

import pytest

from tests.support.stores import copy_store

PONG = ["record", "--task", "atari_pong"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["record"], "Name a task"),
        (["record", "--task", "atari_png"], "Unknown task 'atari_png'. Did you mean 'atari_pong'?"),
        ([*PONG, "--sticky", "1.5"], "sticky must be from 0 to 1, found 1.5"),
        ([*PONG, "--sticky", "nan"], "sticky must be a finite number"),
        ([*PONG, "--hold", "61"], "hold must be from 1 to 60"),
        ([*PONG, "--seed", "-1"], "seed must be from 0"),
        ([*PONG, "--policy", "trak"], "Did you mean 'track'?"),
        ([*PONG, "--game", "breakout"], "use the task atari"),
        ([*PONG, "--from-snapshot", "nothing"], "Cannot read the snapshot nothing"),
        ([*PONG, "--resume", "x"], "leave out --task"),
        (["record", "--task", "atari"], "needs a game"),
        (["record", "--task", "atari", "--game", "brekout"], "Did you mean 'breakout'?"),
        (["record", "--task", "atari", "--game", "breakout", "--mode", "3"], "has no mode 3. Choose from: [0, 4,"),
        (["record", "--task", "atari", "--game", "breakout", "--policy", "track"], "needs Pong's objects"),
        (["replay", "--verify"], "There is no store at data/store"),
        (["sql", "select 1", "--store", "elsewhere"], "There is no store at elsewhere"),
        (["doctor", "--env", "CartPol-v1"], "Did you mean 'CartPole-v1'?"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(arguments, message, obench, store):
    result = obench(*arguments, status=2)
    assert message in result.err
    assert (result.out, result.err.count("Error:"), store.exists()) == ("", 1, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["replay", "0000", "--verify"], "has the id '0000'"),
        (["show", "{run}-7"], "has no episode '7'"),
        (["show", "{run}", "--step", "0"], "a run with 2 episodes"),
        (["show", "{run}-1", "--step", "301"], "choose from 0 to 300"),
        (["snapshot", "{run}-1", "--step", "-1", "--out", "x"], "choose from 0 to 300"),
        (["sql", "selec 1"], "syntax error"),
        (["sql", "select nope from steps"], "nope"),
        (["sql", "select error('late') from range(9)"], "late"),
        (["sql", " "], "empty"),
        (["sql", "select 1", "--out", "x.xlsx"], ".csv, .json or .parquet"),
        (["snapshot", "{run}-1", "--step", "1", "--out", "data"], "is not a plain file"),
        (["replay", "--where", "seed = 99"], "No episode"),
        (["replay", "--where", "sede = 5"], "sede"),
        (["replay", "--steps", "5-9"], "expected A:B"),
    ],
)
def test_a_wrong_id_or_query_is_named(arguments, message, obench, pong_run, store):
    copy_store(pong_run.store, store)
    assert message in obench(*(word.format(run=pong_run.run_id) for word in arguments), status=2).err


def test_the_exit_status_is_the_same_in_a_real_process(obench):
    assert obench.process(*PONG, "--sticky", "1.5", status=2).err == "Error: sticky must be from 0 to 1, found 1.5.\n"
