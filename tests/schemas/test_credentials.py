"""The rule for credentials and home folders. Every secret here is made up."""

import pytest

from observerbench import InputError
from observerbench.schemas.credentials import Redaction, safe_message, with_own_home, without_homes

CREDENTIAL_KEYS = [
    "api_key",
    "wandb_api_key",
    "WANDB_API_KEY",
    "apiKey",
    "apikey",
    "x-api-key",
    "api_keys",
    "api_key_2",
    "api_key_staging",
    "openai_key",
    "wandb_key",
    "password",
    "db_password",
    "PGPASSWORD",
    "passwd",
    "db_pwd",
    "db_pass",
    "passphrase",
    "secret",
    "client_secret",
    "aws_secret_access_key",
    "aws_access_key_id",
    "private_key",
    "token",
    "hf_token",
    "HF_TOKEN",
    "accessToken",
    "refresh_token",
    "use_auth_token",
    "credentials",
    "auth",
    "Authorization",
    "Cookie",
    "slack_webhook_url",
    "license_key",
    "logger.wandb.api_key",
]
ORDINARY_KEYS = [
    "max_tokens",
    "eos_token",
    "pad_token",
    "bosToken",
    "eos_token_id",
    "tokenizer",
    "token_type",
    "tokens",
    "key",
    "obs_key",
    "sort_key",
    "keys",
    "monkey",
    "api_key_file",
    "password_env",
    "secret_word",
    "forward_pass",
    "author",
    "pwd",
    "keyboard",
    "passes",
    "bypass_wall",
    "url",
]


@pytest.mark.parametrize("key", CREDENTIAL_KEYS)
def test_text_under_a_credentials_key_is_replaced_at_any_depth(key):
    redaction = Redaction()
    assert redaction.value({"group": [{key: "made-up"}]}, "config") == {"group": [{key: "<secret>"}]}
    assert list(redaction.places) == [f"config.group.{key}"]


@pytest.mark.parametrize("key", ORDINARY_KEYS)
def test_an_ordinary_setting_stays(key):
    settings = {key: "plain"}
    assert Redaction().value(settings, "config") is settings


def test_what_cannot_be_a_credential_stays_under_any_key():
    settings = {"use_auth_token": True, "api_key": None, "password": "", "secret": 7, "tool_token": "<|tool|>"}
    assert Redaction().value(settings, "config") is settings


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ({"password": 123456}, {"password": "<secret>"}),
        ({"token": b"bytes"}, {"token": "<secret>"}),
        ({"auth": ("ada", "pw")}, {"auth": ("<secret>", "<secret>")}),
        ({"credentials": {"id": "x", "port": 1}}, {"credentials": {"id": "<secret>", "port": 1}}),
        (["run", "--api-key", "x", "--lr", "1"], ["run", "--api-key", "<secret>", "--lr", "1"]),
        ([("X-Api-Key", "x"), ("Accept", "y")], [("X-Api-Key", "<secret>"), ("Accept", "y")]),
        ({"ftp://a:1x@h": 1, "ftp://a:2x@h": 2}, {"ftp://a:<secret>@h": 1, "ftp://a:<secret>@h'": 2}),
    ],
)
def test_a_credential_is_found_in_any_shape(given, kept):
    assert Redaction().value(given, "config") == kept


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("postgresql://ada:{}@db.invalid:5432/runs", "made-up"),
        ("postgresql://ada:{}@db.invalid/runs", "p@ss/w:rd#?'"),
        ("redis://:{}@db.invalid", "123456"),
        ("https://ada@lab.invalid:{}@host.invalid", "made-up"),
        ("https://{}@git.invalid/lab/repo", "madeup0123456789abcdef"),
        ("https://host.invalid/a?level=2&token={}&b=1", "made-up"),
        ("https://host.invalid/a?X-Amz-Signature={}", "0123abcd"),
        ("python train.py --wandb-api-key {} --lr 1", "made-up"),
        ("python train.py --password={} --lr 1", "made-up"),
        ("Server=db;Password={};Port=1", "made-up"),
        ("raised with kwargs ({{'level': 2, 'api_key': '{}'}})", "made up"),
        ('{{"cmd": "{{\\"token\\": \\"{}\\"}}"}}', "made-up"),
        ("Client(api_key='{}', retries=2)", "made-up"),
        ("Authorization: Bearer {}", "made.up.0123"),
        ("api_key: {}", "made-up-0123"),
        ("Incorrect key {} given", "sk-" + "MadeUp" * 6),
        ("logged in with {}", "hf_" + "madeup" * 6),
    ],
)
def test_a_credential_within_text_is_replaced_and_the_rest_stays(form, secret):
    kept = form.format("<secret>")
    assert Redaction().text(form.format(secret), "text") == kept
    again = Redaction()
    assert again.text(kept, "text") is kept
    assert not again.places


@pytest.mark.parametrize(
    "text",
    [
        "https://host.invalid:8080/users/ada@lab",
        "http://[::1]:8080/a@b",
        "ssh://git@git.invalid/lab/repo",
        "hf://datasets/lab/pong@main",
        "abfs://container@account.invalid/store",
        "Wrong password: try again",
        "Guess the secret: it is a fruit",
        "Unexpected token: }",
        "generate(max_tokens=5, eos_token='</s>', api_key=None)",
        "--use-auth-token --lr 1",
        "sk-learn-baseline-with-a-rather-long-run-name",
    ],
)
def test_ordinary_text_stays(text):
    assert Redaction().text(text, "text") is text


def test_a_message_loses_a_credential_that_it_quotes_without_its_key(monkeypatch):
    monkeypatch.setenv("LAB_API_KEY", "from-a-variable")
    Redaction().value({"api_key": "from-a-config"}, "config")
    assert safe_message("from-a-config and from-a-variable are refused") == "<secret> and <secret> are refused"
    assert str(InputError("Cannot use from-a-config.")) == "Cannot use <secret>."


def test_home_folders_are_replaced_and_put_back_as_ones_own(monkeypatch):
    monkeypatch.setenv("HOME", "/cluster/users/ada")
    given = r"/cluster/users/ada/a '/home/bo.b/b' file:///Users/cy/c C:\Users\di\d x=/root/e in /home/bo."
    assert without_homes(given) == r"<home>/a '<home>/b' file://<home>/c <home>\d x=<home>/e in <home>."
    others = "https://host.invalid/home/page /data/home/a.xml /cluster/users/adam /rooted maps/root"
    assert without_homes(others) == others
    assert with_own_home({"maps": ("<home>/a", 1)}) == {"maps": ("/cluster/users/ada/a", 1)}
