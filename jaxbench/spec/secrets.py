"""Keeping tokens, keys and passwords out of the commands that are shown or stored.

A secret is known by the name of its variable or flag. Its value gives way to `***`, and the
environment variable of that name gives it back.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from jaxbench.spec.errors import InputError

MASK = "***"

_NAME = r"[A-Za-z_][\w.-]*"
_VALUE = r"""(?P<quote>["']?)(?P<value>(?<=")[^"]+|(?<=')[^']+|[^\s"']+)"""
_SHAPES = [
    re.compile(rf"(?<![\w.])(?P<name>{_NAME})(?:=|(?:\s*=\s*|[\"']:\s*)(?=[\"']))(?={_VALUE})"),
    re.compile(rf"(?<![\w-])--?(?P<name>{_NAME})\s+(?!--)(?={_VALUE})"),
    re.compile(r"://[^\s/:@]*:(?P<value>[^\s/@]+)@"),
    re.compile(r"\bBearer (?P<value>[^\s\"']+)"),
]
"""`NAME=value`, `--name value`, the password in an address, and an HTTP header's token."""

_ALWAYS_SECRET = re.compile(r"(password|passwd|passphrase|secret|credentials?)s?$")
_MAYBE_SECRET = re.compile(r"(token|^key|apikey|accesskey|secretkey|privatekey|^auth|^pat)$")
_OF_TRAINING = re.compile(
    r"\b(pad|eos|bos|unk|cls|sep|mask|start|end|stop|per|prng|rng|random|seed|sort|metric|monitor"
    r"|label|text|input|target|image|data) (token|key)$"
)
"""Names such as `--pad-token` and `--metric-key`, which are settings."""

_PLAIN_VALUE = re.compile(r"[\d.e+-]{1,7}|true|false|none", re.IGNORECASE)
_SHORTEST_SOUGHT = 6


def is_secret(name: str, value: str) -> bool:
    """Whether a variable or a flag of this name, with this value, holds a secret."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    is_computed = re.search(r"^\$|\{[\w.-]+\}|^[\w.]+\(", value)
    if not words or not value or is_computed or words[-1] in ("file", "path", "dir"):
        return False
    telling = words if name.isupper() else words[-1:]
    if any(map(_ALWAYS_SECRET.search, telling)):
        return True
    is_setting = _OF_TRAINING.search(" ".join(words)) or _PLAIN_VALUE.fullmatch(value)
    return any(map(_MAYBE_SECRET.search, telling)) and not is_setting


def variable_for(name: str) -> str:
    """The environment variable that stands for a flag, as `API_KEY` does for `--api-key`."""
    return re.sub(r"\W", "_", name.lstrip("-")).upper()


Change = Callable[[str, str], str]
"""From a secret's variable and its value to the text that takes the value's place."""


def _changed_text(text: str, change: Change) -> str:
    for shape in _SHAPES:
        pieces = []
        position = 0
        for match in shape.finditer(text):
            unnamed = "URL_PASSWORD" if match[0].startswith(":") else "BEARER_TOKEN"
            name = match.groupdict().get("name", unnamed)
            if match.start("value") >= position and is_secret(name, match["value"]):
                pieces.append(text[position : match.start("value")])
                pieces.append(change(variable_for(name), match["value"]))
                position = match.end("value")
        text = "".join(pieces) + text[position:]
    return text


def _changed_words(words: Sequence[str], change: Change, holds_commands: bool) -> list[str]:
    changed = []
    for before, word in zip(["", *words], words, strict=False):
        name, _, value = word.partition("=")
        follows_flag = re.fullmatch(rf"--?{_NAME}", before) and not word.startswith("--")
        is_assignment = re.fullmatch(rf"-*{_NAME}", name) and not holds_commands
        if follows_flag and is_secret(before, word):
            changed.append(change(variable_for(before), word))
        elif is_assignment and is_secret(name, value):
            changed.append(f"{name}={change(variable_for(name), value)}")
        else:
            changed.append(_changed_text(word, change))
    return changed


def masked(text: str) -> str:
    """`text` with a mask in place of each secret."""
    return _changed_text(text, lambda name, value: MASK)


def masked_words(words: Sequence[str], *, holds_commands: bool = False) -> list[str]:
    """A command's words, masked. With `holds_commands`, a word may be a whole command line."""
    return _changed_words(words, lambda name, value: MASK, holds_commands)


def values_in(words: Sequence[str], *, holds_commands: bool = False) -> list[tuple[str, str]]:
    """The variable and the value of each secret in a command."""
    secrets = []

    def note(name: str, value: str) -> str:
        secrets.append((name, value))
        return MASK

    _changed_words(words, note, holds_commands)
    return secrets


def require(variable: str) -> str:
    """The secret that an environment variable holds."""
    secret = os.environ.get(variable)
    if not secret:
        raise InputError(
            f"The command needs {variable}, a secret that was not kept. Export it as an "
            "environment variable of that name."
        )
    return secret


def _restorer(known: Mapping[str, str]) -> Change:
    def restore(name: str, value: str) -> str:
        if value != MASK:
            return value
        return known.get(name) or require(name)

    return restore


def unmasked(text: str, known: Mapping[str, str] | None = None) -> str:
    """`text` with each masked secret taken from `known`, or else from the environment."""
    return _changed_text(text, _restorer(known or {}))


def unmasked_words(
    words: Sequence[str], known: Mapping[str, str] | None = None, *, holds_commands: bool = False
) -> list[str]:
    """The reverse of `masked_words`."""
    return _changed_words(words, _restorer(known or {}), holds_commands)


def among(values: Mapping[str, str]) -> dict[str, str]:
    """The secrets among named values that are long enough to be told from other text."""
    return {
        name: value
        for name, value in values.items()
        if len(value) >= _SHORTEST_SOUGHT and is_secret(name, value)
    }


def scrubbed(text: str, values: Iterable[str] = ()) -> str:
    """A script's output or an error, without these secrets or those of the environment."""
    sought = {value for value in values if len(value) >= _SHORTEST_SOUGHT}
    for value in sorted({*sought, *among(os.environ).values()}, key=len, reverse=True):
        text = text.replace(value, MASK)
    return masked(text)
