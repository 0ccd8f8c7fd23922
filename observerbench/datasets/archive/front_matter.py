"""The head of a dataset card, which tells the Hub and `datasets` what the files are."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import yaml

from observerbench.datasets.features import card_features
from observerbench.storage.manifest import Entry


def front_matter(files: Sequence[tuple[Entry, pa.Schema]], default: str, license: str | None) -> str:
    """Return a dataset card's front matter, in which each table is a config and each of its files a split."""
    tables: defaultdict[str, list[Entry]] = defaultdict(list)
    for file, _ in files:
        tables[Path(file.path).stem].append(file)
    features = {Path(file.path).stem: card_features(schema) for file, schema in files}
    front = {
        "license": license,
        "task_categories": ["reinforcement-learning"],
        "tags": ["reinforcement-learning", "observerbench"],
        "configs": [_config(name, group, default) for name, group in tables.items()],
        "dataset_info": [{"config_name": name, "features": found} for name, found in features.items() if found],
    }
    return yaml.safe_dump({key: value for key, value in front.items() if value}, sort_keys=False)


def _config(name: str, files: Sequence[Entry], default: str) -> dict[str, Any]:
    return {
        "config_name": name,
        **({"default": True} if name == default else {}),
        # `datasets` keys its cache by the card and the folder's name, and would else serve an earlier archive.
        "description": f"Files with SHA-256 {', '.join(file.sha256[:16] for file in files)}",
        "data_files": [{"split": Path(file.path).parent.name, "path": file.path} for file in files],
    }
