"""Settings in a YAML file, as people write and save them."""

from pathlib import Path

import numpy as np
import pytest
from msgspec import Struct

from observerbench import InputError
from observerbench.collect.settings import RecordSettings
from observerbench.config.settings import load_settings, settings_from
from observerbench.config.text import read_text
from tests.support.cli import ROOT

CLEAN = "task: atari_pong\nobservation: vision\nsticky: 0.000001\nmax_steps: 1000\nseed: 10\n"


def load(data, **flags):
    Path("c.yaml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return load_settings(RecordSettings, "c.yaml", **flags)


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        ("# réglages\n" + CLEAN).encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace("0.000001", "1e-6"),
        CLEAN.replace("0.000001", '"0.000001"').replace("1000", "'1000'"),
        CLEAN.replace("1000", "1e3").replace("seed: 10", "seed: 010"),
        CLEAN.replace("vision", "Vision").replace("atari_pong", "ATARI_PONG"),
        CLEAN.replace("max_steps", "Max-Steps"),
        f"---\n{CLEAN}deadband: null\n---\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(data):
    assert load(data) == RecordSettings("atari_pong", observation="vision", sticky=1e-6, max_steps=1000, seed=10)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("stiky: 0.1", "Unknown setting 'stiky'. Did you mean 'sticky'?"),
        ("seed: 1\nSeed: 2", "line 2: the key 'seed' is repeated"),
        ("sticky: 0,25", "sticky is '0,25', and a number takes no comma. Did you mean 0.25?"),
        ("max_steps: 1,000", "Did you mean 1000?"),
        ("max_steps: 2,5", "max_steps must be a whole number"),
        ("hold: 2.5", "hold must be a whole number"),
        ("hold: yes", "hold must be a whole number"),
        ("seed: 1\n  hold: [", "line 2"),
        ("- seed", "key: value"),
        ("policy: !!python/object:os.system {a: b}", "key 'policy': expected a plain value"),
        ("seed: " + "[" * 5000, "nested more than 8 deep"),
        ("a: &a [x, x]\nb: [*a, *a]", "expected a plain value"),
        ("#" * 70_000, "over the limit of 65,536 bytes"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_gets_a_message_that_names_it(data, message):
    with pytest.raises(InputError) as caught:
        load(data)
    assert message in str(caught.value)
    assert "c.yaml" in str(caught.value)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("name: é\n", "cp1252"), ("seed:\xa01\n", "cp1252"), ("seed: \u200b1\n", "utf-8"), ('{"a":"ÀÉÎõüÑ"}', "utf-8")],
)
def test_a_short_file_is_not_mistaken_for_another_encoding(text, encoding):
    Path("c.yaml").write_bytes(text.encode(encoding))
    assert read_text("c.yaml", 100) == text


class Kinds(Struct):
    seeds: tuple[int, ...] = ()
    labels: dict[str, str] | None = None
    share: float = 0.0
    on: bool = False


def test_each_kind_of_setting_takes_what_people_type_and_what_numpy_gives():
    typed = {"seeds": ["+8", "1_000", "9.0"], "labels": {"Sweep": "LR"}, "share": "−.5", "on": "Yes"}
    assert settings_from(Kinds, typed) == Kinds((8, 1000, 9), {"Sweep": "LR"}, -0.5, True)
    given = {"seeds": np.array([2**63 - 1]), "share": np.float32(0.25), "on": np.True_}
    assert settings_from(Kinds, given) == Kinds((2**63 - 1,), None, 0.25, True)


@pytest.mark.parametrize(
    ("key", "value"), [("seeds", []), ("seeds", "1e99999999"), ("seeds", True), ("labels", "a"), ("on", "maybe")]
)
def test_a_value_of_the_wrong_kind_is_refused_by_its_key(key, value):
    with pytest.raises(InputError, match=f"^{key} "):
        settings_from(Kinds, {key: value})


def test_flags_override_the_file():
    assert load(CLEAN, seed="0", sticky=None) == load(CLEAN.replace("seed: 10", "seed: 0"))


@pytest.mark.parametrize(("name", "game"), [("atari_pong", "pong"), ("atari", "breakout")])
def test_the_example_configs_record(name, game, obench):
    obench("record", "--config", ROOT / "configs" / f"{name}.yaml", "--max-steps", 3, "--episodes", 1)
    assert obench.rows("select game, steps from episodes") == [{"game": game, "steps": 3}]
