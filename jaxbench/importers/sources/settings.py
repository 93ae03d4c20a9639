"""A run's settings files: Hydra's, Lightning's `hparams.yaml`, Ray's `params.json` and the like."""

import itertools
import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

from jaxbench.spec.errors import InputError, summary
from jaxbench.tables import files

_NAMES = (
    r"(.*[-_.])?(config|cfg|h?params|hyper_?param(eter)?s|args|settings|opt(ion)?s?|flags|"
    r"overrides)\.(json|ya?ml|toml)"
)
_MOST_BYTES = 5_000_000
_MOST_VALUES = 2_000


def is_settings(path: Path) -> bool:
    """Whether the file's name says that it holds settings."""
    return bool(re.fullmatch(_NAMES, path.name.lower()))


def _flattened(value: object, name: str, depth: int) -> Iterator[tuple[str, str]]:
    """Each plain value under its dotted name. A value that is no setting comes with no name."""
    if isinstance(value, list) and depth < 3 and not name:
        # Hydra lists `name=value`, and an OrderedDict is dumped as a list of pairs.
        for entry in value:
            entry = entry.lstrip("+~").split("=", 1) if isinstance(entry, str) else entry
            is_pair = isinstance(entry, list) and len(entry) == 2 and isinstance(entry[0], str)
            yield from _flattened(dict([entry]) if is_pair else entry, "", depth + 1)
    elif isinstance(value, Mapping) and depth < 8:
        for key, part in value.items():
            yield from _flattened(part, name if key == "value" else f"{name}.{key}", depth + 1)
    elif isinstance(value, list | Mapping):
        plain = isinstance(value, list) and not any(isinstance(v, list | dict) for v in value)
        yield (name[1:], ",".join(map(str, value))) if plain else ("", "")
    else:
        yield name[1:], str(value)


def read(path: Path) -> dict[str, str]:
    """The file's settings, as text. Nothing in it is run."""
    import yaml

    if path.stat().st_size > _MOST_BYTES:
        return {}
    text = files.read_text(path)
    kind = path.suffix.lower()
    try:
        if kind in (".json", ".toml"):
            value = json.loads(text) if kind == ".json" else tomllib.loads(text)
        else:
            value = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(
            f"{path} may state a run's seed, but cannot be read ({summary(error)}). Mend it, or "
            "remove it."
        ) from None
    pairs = itertools.islice(_flattened(value, "", 0), _MOST_VALUES)
    blanks = ("", "none", "null")
    # Hydra saves an interpolation as it was written. Only one that names another setting is known.
    written = {name: setting for name, setting in pairs if name}
    resolved = {
        name: written.get(v[2:-1], v) if v[:2] == "${" else v for name, v in written.items()
    }
    known = {name: setting for name, setting in resolved.items() if "${" not in setting}
    return {name: setting for name, setting in known.items() if setting.lower() not in blanks}
