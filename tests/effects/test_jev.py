"""The real SDK against a loopback server. Nothing here reaches the hosted service."""

import json
import logging
import os
import time
import traceback

import pytest

from observerbench import InputError, ObenchError, open_store, record, resume
from observerbench.policies.pong.jev import client, transport
from tests.effects.jev_server import GOOD, KEY, MODEL, edited, failing, good_answer
from tests.support.stores import steps_of

RECORD = "record", "--task", "atari_pong", "--policy", "jev"


def play(steps=1, policy="jev", max_requests=50, **settings):
    return record("atari_pong", policy=policy, max_steps=steps, max_requests=max_requests, **settings)


def column(query):
    return open_store().sql(query).columns[0].to_pylist()


def with_probabilities(**given):
    def edit(body):
        for name, answer in body["answers"].items():
            answer["probabilities"] = dict(zip("012", given.get(name, (0.5, 0.5, 0)), strict=True))

    return edited(edit)


def test_the_critic_takes_the_highest_value_and_logs_its_predictions(jev):
    run = play(3, model="jev-pinned")
    rows = run.store.sql("from predictions order by step, action").to_pylist()
    assert [request["model"] for request in jev.requests] == ["jev-pinned"] * 3
    assert len(rows) == 18
    for step, request in enumerate(jev.requests):
        sent = [list(answer["probabilities"].values()) for answer in good_answer(request)["answers"].values()]
        values = [(scored - lost) / (lost + none + scored) for lost, none, scored in sent]
        assert [row["value"] for row in rows if row["step"] == step] == pytest.approx(values)
        assert column("select requested_action from steps order by step")[step] == values.index(max(values))
    facts = {(row["kind"], row["predictor"], row["model"], row["input_tokens"], row["output_tokens"]) for row in rows}
    assert facts == {("outcome", "jev", MODEL, 900, 12)}
    assert all(row["latency_seconds"] > 0 for row in rows)
    assert column("select sum(abs(reward)) from steps") == [0]


def test_rounded_probabilities_are_normalised_and_the_lowest_id_breaks_a_tie(jev):
    jev.default = with_probabilities(action_0=(0.33, 0.33, 0.33), action_2=(0.1, 0.6, 0.3), action_4=(0.2, 0.4, 0.4))
    play()
    assert column("select probabilities from predictions where action = 0")[0] == pytest.approx([1 / 3] * 3)
    assert column("select requested_action from steps") == [2]


def test_the_direct_actor_takes_the_choice_and_logs_preferences_as_such(jev):
    shares = {"LEFTFIRE": 0.1, "NOOP": 0.5, "FIRE": 0, "RIGHT": 0.1, "LEFT": 0.3, "RIGHTFIRE": 0}
    jev.default = edited(lambda body: body["answers"]["action"].update(choice="LEFT", probabilities=shares))
    play(policy="jev-action")
    assert column("select requested_action from steps") == [3]
    query = "select value from predictions where kind = 'preference' and probabilities is null order by action"
    assert column(query) == pytest.approx([0.5, 0, 0.1, 0.3, 0, 0.1])


def first(body):
    return next(iter(body["answers"].values()))


@pytest.mark.parametrize(
    ("policy", "reply", "message"),
    [
        ("jev", edited(lambda body: body["answers"].pop("action_5")), "action_5 has no score answer"),
        ("jev", edited(lambda body: body["answers"].update(more=first(body))), "'more', which was not asked"),
        ("jev", with_probabilities(action_1=(7, -6, 0)), "not all from 0 to 1"),
        ("jev", with_probabilities(action_1=(0.34, 0.34, 0.34)), "add up to 1.02"),
        ("jev", with_probabilities(action_1=(float("nan"), 0.5, 0.5)), "invalid"),
        ("jev", edited(lambda body: first(body)["probabilities"].pop("1")), "has probabilities for"),
        ("jev", edited(lambda body: first(body).update(score=9)), "score of action_0 is 9"),
        ("jev", edited(lambda body: first(body).update(confidence=2)), "confidence"),
        ("jev", edited(lambda body: first(body).update(type="choice", choice="0")), "no score answer"),
        ("jev", edited(lambda body: body.update(model="")), "no valid model"),
        ("jev", edited(lambda body: body["usage"].update(input_tokens=-1)), "token count"),
        ("jev", edited(lambda body: body.pop("usage")), "lacks a valid usage"),
        ("jev", lambda request: (200, {}, b"<html>"), "lacks a valid JSON object"),
        ("jev", lambda request: (200, {}, b" " * 2**21), "over the limit"),
        ("jev-action", edited(lambda body: first(body).update(choice="UP")), "'UP', which was not offered"),
        ("jev-action", edited(lambda body: first(body)["probabilities"].update(UP=0)), "has probabilities for"),
    ],
)
def test_an_invalid_answer_stops_the_run_with_no_fallback(obench, jev, policy, reply, message):
    jev.replies = [GOOD, reply]
    assert message in obench(*RECORD, "--policy", policy, "--max-requests", 9, status=1).err
    assert len(jev.requests) == 2
    assert obench.rows("select steps, end_reason from episodes") == [{"steps": 1, "end_reason": "error"}]


def test_a_refused_key_is_not_tried_again(obench, jev, monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", "another-made-up-key")
    message = obench(*RECORD, "--max-requests", 9, status=1).err
    assert "check TYPESAFE_API_KEY" in message and "401" in message
    assert len(jev.requests) == 1


def test_a_429_is_retried_after_the_wait_that_it_asks_for(jev, monkeypatch):
    monkeypatch.setattr(time, "sleep", (waits := []).append)
    jev.replies = [failing(429, **{"retry-after": "7"})]
    assert len(play().episodes[0]) == 1
    assert (len(jev.requests), waits) == (2, [7])


def test_a_529_is_tried_three_times_in_all(jev):
    jev.replies = [failing(529), failing(529), GOOD]
    jev.default = failing(529, [{"loc": ["body"], "msg": "Overloaded"}])
    with pytest.raises(ObenchError, match="529 Overloaded"):
        play(2)
    assert (len(jev.requests), column("select steps from episodes")) == (6, [1])


def test_retries_count_against_the_budget(jev):
    jev.replies = [failing(529), GOOD, failing(429), failing(429)]
    with pytest.raises(ObenchError, match="budget is spent"):
        play(5, max_requests=4)
    assert (len(jev.requests), column("select steps from episodes")) == (4, [1])


def test_a_time_out_stops_the_run_after_its_retries(jev, monkeypatch):
    monkeypatch.setattr(client, "_TIMEOUT_SECONDS", 0.05)
    jev.default = jev.after(60)
    with pytest.raises(ObenchError, match="timed out"):
        play()
    assert column("select steps from episodes") == [0]


def test_a_response_that_outlasts_the_deadline_is_a_time_out(jev, monkeypatch):
    monkeypatch.setattr(transport, "_DEADLINE_SECONDS", 0)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with pytest.raises(ObenchError, match="timed out"):
        play()
    assert len(jev.requests) == 3


@pytest.mark.parametrize(
    "reply",
    [
        failing(401, f"Bad key {KEY}", **{"x-typesafe-request-id": KEY}),
        failing(400, {"headers": "x" * 170 + KEY}),
        lambda request: (400, {}, json.dumps({"detail": KEY}).replace("/", "\\/").encode()),
        lambda request: (400, {}, f"Bearer {KEY}".encode()),
        edited(lambda body: body.update(model=KEY)),
        edited(lambda body: body["answers"].update({KEY: first(body)})),
    ],
)
def test_an_echoed_key_reaches_no_message_log_or_file(jev, store, caplog, reply):
    caplog.set_level(logging.DEBUG, "typesafe_sdk")
    jev.replies = [GOOD, reply]
    with pytest.raises(ObenchError, match=r"\*\*\*") as raised:
        play(2)
    assert raised.value.__context__ is None
    views = [open_store().sql(f"from {view}").to_pylist() for view in ("runs", "episodes", "predictions")]
    files = [path.read_bytes() for path in store.rglob("*") if path.is_file()]
    assert "body=" in caplog.text
    assert KEY[:8] not in str([traceback.format_exception(raised.value), caplog.text, views, files])


@pytest.mark.parametrize("policy", ["jev", "jev-action"])
def test_a_spent_budget_resumes_without_paying_again_and_replay_asks_nothing(obench, jev, store, policy):
    flags = "--policy", policy, "--episodes", 2, "--max-steps", 4
    assert "obench record --resume" in obench(*RECORD, *flags, "--max-requests", 5, status=1).err
    (run_id,) = column("select run_id from runs")
    assert "--max-requests" in obench("record", "--resume", run_id, status=2).err
    assert len(jev.requests) == 5
    obench("record", "--resume", run_id, "--max-requests", 3)
    obench("replay", "--verify")
    assert (len(jev.requests), column("select count(*) from predictions")) == (8, [48])
    assert steps_of(store) == steps_of(play(4, policy, episodes=2, store="whole").store)


def test_a_change_of_model_is_an_error_in_a_run_and_after_a_resume(jev):
    jev.replies, jev.default = [GOOD, GOOD], edited(lambda body: body.update(model="jev-1.14.0"))
    with pytest.raises(ObenchError, match="model changed"):
        play(2, episodes=2)
    with pytest.raises(ObenchError, match="model changed"):  # at step 0, where the episode has no history
        resume(column("select run_id from runs")[0], max_requests=5)
    assert column("select distinct model from predictions") == [MODEL]


def test_a_slow_server_gives_the_same_episode_as_a_fast_one(jev):
    fast = play(6, store="fast")
    jev.default = jev.after(0.1)
    assert steps_of(play(6, store="slow").store) == steps_of(fast.store)


@pytest.mark.parametrize("policy", ["jev", "jev-action"])
def test_the_bodies_hold_the_observation_and_a_fixed_contract_and_nothing_else(jev, policy):
    run = play(20, policy, seed=987654328, episodes=2)
    seen = column("select observation from steps order by episode_id, step")
    assert [request["state"].pop("observation") for request in jev.requests] == seen
    assert all(observation["control"]["last_executed_action_id"] is None for observation in seen)
    # What is left is the same at every step of every seed, so it can tell nothing about any of them.
    (rest,) = {json.dumps(request) for request in jev.requests}
    request = json.loads(rest)
    assert (list(request["state"]), sorted(request)) == (["task_contract"], ["model", "questions", "state"])
    assert request["state"]["task_contract"].keys() == {
        "player_side",
        "outcome_horizon_raw_frames",
        "continuation_policy_id",
        "continuation_policy",
        "target",
    }
    for forbidden in (run.run_id, "98765432", "seed", "split", "root", "intercept", "recommend", '"ram":', KEY):
        assert forbidden not in rest + json.dumps(seen)
    if policy == "jev":
        for action in seen[0]["candidate_actions"]:
            words = request["questions"][f"action_{action['id']}"]["instructions"]
            assert all(str(word) in words for word in action.values())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "set --max-requests"),
        (["--max-requests", 5, "--workers", 2], "one local process"),
        (["--max-requests", 5, "--task", "atari", "--game", "pong"], "needs Pong's objects"),
    ],
)
def test_a_bad_start_sends_and_stores_nothing(obench, jev, store, flags, message):
    assert message in obench(*RECORD, *flags, status=2).err
    assert not jev.requests and not store.exists()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TYPESAFE_API_KEY", ""),
        ("TYPESAFE_API_KEY", "two words"),
        ("TYPESAFE_BASE_URL", " "),
        ("TYPESAFE_BASE_URL", "x"),
    ],
)
def test_a_bad_environment_is_named_before_any_request(jev, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=name):
        client.JevClient(None, 1)  # making a client opens no connection


def test_a_loopback_server_is_not_reached_through_the_proxy(jev, monkeypatch):
    monkeypatch.setenv("http_proxy", jev.url)  # a proxied request would have a whole URL as its path, and get 401
    monkeypatch.setenv("no_proxy", "")
    assert len(play().episodes[0]) == 1


@pytest.mark.parametrize("policy", ["jev", "jev-action"])
def test_each_decision_is_traced_once_with_its_cost(jev, policy):
    extras = play(2, policy, input_price=2, output_price=100).episodes[0].extras()
    assert list(extras["request"]) == jev.requests
    assert [reply["answers"].keys() for reply in extras["reply"]] == [sent["questions"].keys() for sent in jev.requests]
    assert extras["cost"].tolist() == [0.003] * 2 and (extras["latency_seconds"] > 0).all()
    assert column("select sum(number) from extras where name like '%tokens' group by name order by name") == [1800, 24]
    assert not any(
        word in text for text in column("select text from extras where text is not null") for word in (KEY, "Bearer")
    )


def test_the_environment_gives_the_default_model(jev, monkeypatch):
    monkeypatch.setenv("TYPESAFE_DEFAULT_MODEL", "jev-from-env")
    play()
    play(model="jev-named")
    assert [request["model"] for request in jev.requests] == ["jev-from-env", "jev-named"]


def test_a_resume_asks_for_the_runs_model_whatever_the_environment_now_says(jev, monkeypatch):
    with pytest.raises(ObenchError, match="budget"):
        play(2, max_requests=1)
    monkeypatch.setenv("TYPESAFE_DEFAULT_MODEL", "jev-other")
    resume(open_store().episodes()[0].run_id, max_requests=1)
    assert [request["model"] for request in jev.requests] == ["jev-latest"] * 2


@pytest.mark.parametrize(
    ("variables", "proxied"),
    [
        ({"ALL_PROXY": "http://127.0.0.1:9"}, True),
        ({"HTTPS_PROXY": "127.0.0.1:9"}, True),
        ({"HTTPS_PROXY": "127.0.0.1:9", "NO_PROXY": "jev.invalid"}, False),
        ({"HTTP_PROXY": "127.0.0.1:9"}, False),
    ],
)
def test_the_proxy_is_chosen_as_the_sdk_chooses_it(monkeypatch, variables, proxied):
    """This only reads the environment, and opens no connection."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert transport.proxy_for(transport.httpx2.URL("https://jev.invalid")) == (
        "http://127.0.0.1:9" if proxied else None
    )
