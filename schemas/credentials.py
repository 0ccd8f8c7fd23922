"""The one rule for what is private in a user's text: credentials, and in what is shared also home folders."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

SECRET = "<secret>"
HOME = "<home>"

_SHORTEST_REMEMBERED = 8  # a shorter value would be found in text that has nothing to do with it
_PLACES_NAMED = 12

# These match a key in lower case, with an underscore between its words.
_PASSWORD_KEY = re.compile(
    r"pass(word|wd|phrase)s?(_|$)|_pwd$|(^|_)(db|ftp|smtp|proxy|redis|user)_pass$"
    r"|(api|access|secret|private)_?keys?(_|$)|(^|_)(client_secret|(access|api|auth)_?token)(_|$)"
)
_OTHER_KEY = re.compile(
    r"(secrets?|credentials?|authorization)$|(^|_)(o?auth|creds|cookies?|jwt|bearer|webhook(_url)?)$"
    r"|(^|_)(account|app|auth|client|encryption|licen[cs]e|master|service|signing|ssh|subscription"
    r"|anthropic|aws|azure|comet|gemini|google|hf|neptune|openai|wandb)_?key$"
)
_ABOUT_A_CREDENTIAL = re.compile(r"_(file|path|dir|env|var|name|type|len|length|count)$")
_VOCABULARY_KEY = re.compile(
    r"(^|_)(bos|eos|eot|eod|pad|padding|unk|unknown|sep|cls|mask|start|stop|end|begin|special|blank|image|audio|video"
    r"|action|answer|think|first|last|next|target|per|prefix|suffix|player|agent|goal)_?token$"
)
_VOCABULARY_ITEM = re.compile(r"<[^<>\s]{1,30}>|\[[A-Z_]{1,30}\]")
_SIGNED_LINK_KEY = re.compile(r"key|sig|(.*-)?signature", re.IGNORECASE)

# A password may hold any character. Digits and then a slash are a port. Over HTTP, a user alone is a token.
_URL_PASSWORD = re.compile(r"(://[^\s/:\"\[]{0,256}:)(?!\d+[/?#,'])(?:(?!://)[^\s\"]){1,4096}(?=@)")
_URL_TOKEN = re.compile(r"(https?://)[^\s/:@?\"']{16,4096}(?=@[^\s/@:]*(?:[\s/'\"]|:\d|$))")
_ISSUED_TOKEN = re.compile(
    r"(?<![\w-])(?:sk-(?=[\w-]{0,200}[A-Z])[\w-]{32,}|hf_[A-Za-z0-9]{30,}|gh[pousr]_\w{30,}|github_pat_\w{30,}"
    r"|A[KS]IA[A-Z0-9]{16}|xox[abprs]-[\w-]{20,})|(?<=Bearer )[\w.~+/=-]{16,}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*PRIVATE KEY-----)?"
)
_NAME = re.compile(r"[\w.-]{1,80}")
_NAMED = re.compile(r"(?<![\w.-])(?P<name>[\w.-]{1,80})(?P<sign>\\?[\"']?(?: ?= ?|: ?)| +)")
_VALUE = re.compile(
    r"b?(?P<quote>\\?[\"'])(?P<quoted>.*?)(?P=quote)|(?:Bearer |Basic |Token )?(?P<bare>[^\s\"'&,;(){}\[\]]+)"
)
_NOT_A_VALUE = re.compile(r"(None|True|False|null|true|false|\.\.\.|\*+|-.*|\$\w*|<secret>.*)\.?")
_ANY_HOME = r"/(?:home|Users)/[\w@-]+(?:\.[\w@-]+)*|/root|[A-Za-z]:(?:\\+|/)Users(?:\\+|/)[^\\/\s\"']+"

_remembered: set[str] = set()
"""The credentials that this process has taken out of settings. An error may quote one without its key."""


class Redaction:
    """Replaces credentials with `SECRET`, and with `homes` also home folders with `HOME`.

    `places` names where it has done so, in order.
    """

    def __init__(self, *, homes: bool = False) -> None:
        self.places: dict[str, None] = {}
        self._homes = homes

    def value(self, value: Any, place: str, key: str = "") -> Any:
        """Redact a tree of dictionaries, lists and tuples, which was given under `key`.

        A value with nothing to redact is returned itself, so `is` tells whether anything changed.
        """
        if isinstance(value, dict):
            return self._mapping(value, place, key)
        if type(value) in (list, tuple):
            return self._sequence(value, place, key)
        if _is_credential(key, value):
            _remember(value)
            self.places[place] = None
            return SECRET
        return self.text(value, place) if isinstance(value, str) else value

    def text(self, text: str, place: str) -> str:
        """Redact what the text itself shows to be private, such as a URL's password or `--api-key VALUE`."""
        redacted = _URL_PASSWORD.sub(_hide_after_prefix, text)
        redacted = _URL_TOKEN.sub(_hide_after_prefix, redacted)
        redacted = _without_named_values(_ISSUED_TOKEN.sub(SECRET, redacted))
        if self._homes:
            redacted = without_homes(redacted)
        if redacted == text:
            return text
        self.places[place] = None
        return redacted

    def message(self, text: str, place: str) -> str:
        """Redact an error's text, which may also quote a credential from earlier settings or from `os.environ`."""
        variables = {value for name, value in os.environ.items() if _is_credential(name, value)}
        for secret in sorted(_remembered | variables, key=len, reverse=True):
            if len(secret) >= _SHORTEST_REMEMBERED and secret in text:
                text = text.replace(secret, SECRET)
                self.places[place] = None
        return self.text(text, place)

    def named_places(self) -> str:
        """List the first few places, for a notice."""
        names = list(self.places)
        more = len(names) - _PLACES_NAMED
        return ", ".join(names[:_PLACES_NAMED]) + (f" and {more:,} more" if more > 0 else "")

    def _mapping(self, mapping: dict[Any, Any], place: str, key: str) -> dict[Any, Any]:
        redacted, changed = {}, False
        for name, item in mapping.items():
            shown = self.text(name, place) if isinstance(name, str) else name
            inner_key = key if is_credential_key(key) or not isinstance(name, str) else name
            kept = self.value(item, f"{place}.{shown}", inner_key)
            changed = changed or shown is not name or kept is not item
            while shown is not name and (shown in redacted or shown in mapping):
                shown += "'"  # two keys may have differed only in what was redacted
            redacted[shown] = kept
        return redacted if changed else mapping

    def _sequence(self, items: list[Any] | tuple[Any, ...], place: str, key: str) -> Any:
        redacted, inner_key = [], key
        for index, item in enumerate(items):
            redacted.append(self.value(item, place, inner_key))
            # The next item belongs to this one in a command line, and in a pair such as an HTTP header.
            names_next = isinstance(item, str) and (item.startswith("--") or (index == 0 and len(items) == 2))
            inner_key = item if names_next and _NAME.fullmatch(item) and not is_credential_key(key) else key
        if all(kept is item for kept, item in zip(redacted, items, strict=True)):
            return items
        return type(items)(redacted)


def safe_message(text: str) -> str:
    """Return a message without the credentials that it quotes."""
    return Redaction().message(text, "a message")


def without_homes(text: str) -> str:
    """Replace this user's home folder, and any in the usual places, with `HOME`."""
    return _home_pattern(os.path.expanduser("~")).sub(HOME, text)


def with_own_home(value: Any) -> Any:
    """Put this user's home folder wherever an export left `HOME` in a tree of values."""
    if isinstance(value, dict):
        return {key: with_own_home(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(with_own_home, value))
    return value.replace(HOME, str(Path.home())) if isinstance(value, str) and HOME in value else value


@lru_cache(maxsize=4096)
def is_credential_key(key: str) -> bool:
    """Return whether text under this key is taken for a credential."""
    words = _words(key)
    if _ABOUT_A_CREDENTIAL.search(words):
        return False
    if words.endswith("token"):
        return not _VOCABULARY_KEY.search(words)
    return bool(_PASSWORD_KEY.search(words) or _OTHER_KEY.search(words))


def _words(key: str) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", key).lower()
    return "_".join(re.findall(r"[a-z]+", spaced))


def _is_credential(key: str, value: object) -> bool:
    if not is_credential_key(key):
        return False
    if isinstance(value, str):
        return value not in ("", SECRET) and not (_words(key).endswith("token") and _VOCABULARY_ITEM.fullmatch(value))
    if type(value) is int:  # a guessing game's `secret=7` is a setting, and `password=1234` is not
        return bool(_PASSWORD_KEY.search(_words(key)))
    return isinstance(value, bytes) and bool(value)


def _remember(secret: object) -> None:
    if isinstance(secret, str) and SECRET not in secret:
        _remembered.update((secret, secret.removeprefix("Bearer ")))


def _hide_after_prefix(found: re.Match[str]) -> str:
    _remember(found[0].removeprefix(found[1]))
    return found[1] + SECRET


def _without_named_values(text: str) -> str:
    """Redact `KEY=VALUE`, `"KEY": "VALUE"`, `--KEY VALUE` and the signature in a link."""
    pieces, done = [], 0
    for named in _NAMED.finditer(text):
        name, sign, start = named["name"], named["sign"].strip(), named.start()
        in_link = sign == "=" and text[start - 1 : start] in ("?", "&") and _SIGNED_LINK_KEY.fullmatch(name)
        if start < done or not (sign or name.startswith("--")) or not (in_link or is_credential_key(name)):
            continue
        if (found := _VALUE.match(text, named.end())) is None:
            continue
        part = "bare" if found["quoted"] is None else "quoted"
        value = found[part]
        if part == "bare" and (_NOT_A_VALUE.fullmatch(value) or (sign == ":" and _is_prose(value))):
            continue
        if in_link or _is_credential(name, value):
            _remember(value)
            pieces += [text[done : found.start(part)], SECRET]
            done = found.end(part)
    return "".join([*pieces, text[done:]])


def _is_prose(word: str) -> bool:
    """Return whether what follows a colon reads as a word, as in "wrong password: try again"."""
    return len(word) < _SHORTEST_REMEMBERED or (len(word) < 16 and word.rstrip(".!?").isalpha())


@lru_cache(maxsize=4)
def _home_pattern(own: str) -> re.Pattern[str]:
    own = own.rstrip("/")
    homes = f"{re.escape(own)}|{_ANY_HOME}" if own.startswith("/") else _ANY_HOME
    return re.compile(rf"(?:(?<=//)|(?<![\w.~/>-]))(?:{homes})(?![\w-]|\.\w)")
