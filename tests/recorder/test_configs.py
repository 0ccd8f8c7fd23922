"""Configs and labels of any shape are stored, and none of them ends training."""

import dataclasses
import json
import warnings
from argparse import Namespace
from collections import UserDict, UserList
from types import SimpleNamespace
from typing import NamedTuple

import attrs
import gymnasium
import msgspec
import numpy as np
import pydantic
import pytest

from observerbench import InputError, RecordEpisodes, label_episodes, open_store, start_run
from observerbench.schemas.errors import ObenchWarning


class Base:
    lr = 1


class ClassAttributes(Base):
    def schedule(self):
        return self.lr

    @property
    def expensive(self):
        raise AssertionError("a property is code, and is not run")


class InheritedConfig(ClassAttributes):
    pass


class Instance:
    def __init__(self):
        self.lr, self._private = 1, 2


class Slots:
    __slots__ = ("lr",)

    def __init__(self):
        self.lr = 1


@dataclasses.dataclass(slots=True)
class SlottedDataclass:
    lr: int = 1


class Tuple(NamedTuple):
    lr: int = 1


@attrs.define
class Attrs:
    lr: int = 1


class Struct(msgspec.Struct):
    lr: int = 1


class UnregisteredMapping:
    def keys(self):
        return ["lr"]

    def items(self):
        return [("lr", 1)]

    def __getitem__(self, key):
        return 1


class Model(pydantic.BaseModel):
    lr: int = 1


HOLDERS = [
    lambda: Namespace(lr=1),
    lambda: SimpleNamespace(lr=1),
    lambda: UserDict(lr=1),
    lambda: Base,
    lambda: InheritedConfig,
    *(Base, InheritedConfig, Instance, Slots, SlottedDataclass, Tuple, Attrs, Struct, UnregisteredMapping),
    Model,
]


def stored(config):
    with start_run(config=config) as run:
        return json.loads(run.store.sql(f"select config from runs where run_id = '{run.run_id}'")[0][0].as_py())


def entangled():
    """Four dictionaries, each of which refers to all the others under many keys."""
    tables = [{} for _ in range(4)]
    for table in tables:
        table.update({f"{key}-{index}": other for key in range(50) for index, other in enumerate(tables)})
    return tables[0]


@pytest.mark.parametrize("make", HOLDERS)
def test_each_holder_gives_its_settings_alone_and_within_another(make):
    assert stored(make()) == {"lr": 1}
    inner = stored(Namespace(optim=make()))["optim"]
    assert {key: value for key, value in inner.items() if key != "type"} == {"lr": 1}


def test_nested_groups_keep_their_type_only_where_it_says_something():
    found = stored(Namespace(optim=Namespace(lr=1), other=SlottedDataclass(), sizes=UserList([1, 2])))
    assert found == {"optim": {"lr": 1}, "other": {"type": f"{__name__}.SlottedDataclass", "lr": 1}, "sizes": [1, 2]}


def test_many_keys_and_deep_groups_are_kept():
    wide, deep = {f"key{number}": number for number in range(4097)}, {"lr": 1}
    for _ in range(12):
        deep = {"group": deep}
    assert stored(wide) == wide
    assert stored({"wide": wide, "again": wide, "deep": deep}) == {"wide": wide, "again": wide, "deep": deep}


def test_machinery_is_named_and_not_opened():
    found = stored({"env": gymnasium.make("CartPole-v1").unwrapped, "kind": dict, "numpy": np})
    assert found == {
        "env": {"type": "gymnasium.envs.classic_control.cartpole.CartPoleEnv"},
        "kind": {"type": "class", "name": "dict"},
        "numpy": {"type": "module"},
    }


def test_what_cannot_be_stored_becomes_a_marker_beside_the_other_settings():
    class Missing(UserDict):
        def __getitem__(self, key):
            raise LookupError("???")

    odd = {"graph": entangled(), "huge": 10**5000, 10**5000: 1, "text": "a\ud800", "unset": Missing(lr=1)}
    found = stored(odd | {"video": "x" * 2**26, "lr": 1})
    assert found.pop("graph")["0-0"] == {"type": "dict"}
    assert found == {
        "huge": {"type": "int"},
        "<int>": 1,
        "text": "a\\ud800",
        "unset": {"lr": "<not stored: LookupError>"},
        "video": {"type": "str", "length": 2**26},
        "lr": 1,
    }


def test_a_config_without_named_settings_is_refused_before_the_run_begins():
    with pytest.raises(InputError, match=r"must hold named settings.*found a list"):
        start_run(config=[1])


ODD_LABELS = {
    "best": (-np.inf, "-inf"),
    "loss": (np.float32("nan"), "nan"),
    "huge": (10**5000, '{"type": "int"}'),
    "text": ("a\ud800", "a\\ud800"),
    "sizes": ([1, 2], "[1, 2]"),
    "long": ("é" * 1000, "é" * 510 + "…"),
}


@pytest.mark.parametrize("recorder", ["start_run", "RecordEpisodes"])
def test_no_label_ends_training_and_each_gets_one_notice(recorder):
    given = {name: value for name, (value, _) in ODD_LABELS.items()} | {"graph": entangled()}
    env = gymnasium.make("CartPole-v1")
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", ObenchWarning)
        with start_run() if recorder == "start_run" else RecordEpisodes(env) as run:
            env = run.wrap(env) if recorder == "start_run" else run
            for seed in range(2):
                env.reset(seed=seed)
                run.label(**given)
                env.step(0)
    assert [str(one.message).split()[2] for one in said] == list(given)
    labels = open_store().episodes()[1].labels
    assert labels.pop("graph").startswith('{"0-0": {"type": "dict"}')
    assert labels == {name: text for name, (_, text) in ODD_LABELS.items()}


@pytest.mark.parametrize("name", ODD_LABELS)
def test_labelling_afterwards_refuses_what_is_no_label(name, pong_run):
    with pytest.raises(InputError, match=f"The label {name} (must be text|is over the limit)"):
        label_episodes(pong_run.episodes, **{name: ODD_LABELS[name][0]})
