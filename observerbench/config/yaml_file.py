"""A YAML config as text values. The settings' own types give them meaning, not YAML's guesses."""

import os

import yaml

from observerbench.config.text import read_text
from observerbench.schemas.errors import InputError

MAX_CONFIG_BYTES = 64 * 1024
MAX_CONFIG_NESTING = 8
_LOOKALIKES = str.maketrans(
    {"\t": " ", "\xa0": " ", "\u200b": "", "\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'"}
)


def normal_key(key: object) -> str:
    return str(key).strip().lower().replace("-", "_").replace(" ", "_")


def read_config(path: str | os.PathLike[str]) -> dict[str, object]:
    """Return each key of a YAML file with its text, or its list of texts."""
    root = _compose(read_text(path, MAX_CONFIG_BYTES).translate(_LOOKALIKES), path)
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} must hold lines of the form 'key: value', with a space after each colon.")
    found: dict[str, object] = {}
    for key, value in root.value:
        where = f"{path}, line {key.start_mark.line + 1}"
        name = normal_key(_text(key, where))
        if name in found:
            raise InputError(f"{where}: the key {name!r} is repeated. Keep one of them.")
        where = f"{where}, key {name!r}"
        is_list = isinstance(value, yaml.SequenceNode)
        found[name] = [_text(item, where) for item in value.value] if is_list else _text(value, where)
    return found


def _compose(text: str, path: object) -> yaml.Node | None:
    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_CONFIG_NESTING:
                raise InputError(f"{path} is nested more than {MAX_CONFIG_NESTING} deep.")
        documents = [node for node in yaml.compose_all(text, yaml.BaseLoader) if node.value != ""]
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        raise InputError(
            f"{path}, line {mark.line + 1 if mark else 1}: this is not valid YAML ({error.problem})."
        ) from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {str(error).splitlines()[0]}.") from None
    if len(documents) > 1:
        raise InputError(f"{path} holds {len(documents)} YAML documents. Keep one.")
    return documents[0] if documents else None


def _text(node: yaml.Node, where: str) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise InputError(f"{where}: expected a plain value, found a nested one.")
    return str(node.value)
