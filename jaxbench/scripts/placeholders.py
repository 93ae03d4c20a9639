"""Filling `{seed}` and the knobs into a command's words, or into edits of the sources."""

import os
import re
from collections.abc import Collection, Iterable, Mapping

from jaxbench.scripts.script import Script
from jaxbench.spec import knobs
from jaxbench.spec.errors import InputError
from jaxbench.spec.seeds import Seed

OFFERED = ("seed", "dir", "port")
"""What every run is given, whatever its knobs."""

_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_][\w.-]*\})\}|(?<!\$)\{([A-Za-z_][\w.-]*)\}")
"""`{name}`, or `{{name}}` for those very braces. `${name}` and JSON are left alone."""

_SHELL_OPERATORS = {"|", "||", "&&", ">", ">>", "2>&1"}
_PRIME = 2**31 - 1


def seed_number(seed: Seed) -> int:
    """A script's seed, from 1 to 2³¹ − 1. Those of one root all differ, and lie far apart."""
    offset = int(Seed(seed.root, 0).keys()[0, 0])
    return 1 + (offset + (2 * seed.number + seed.tuning) * 1_327_217_885) % _PRIME


def as_text(value: object) -> str:
    """A value as a script is given it.

    A float always has a decimal point, or YAML would take it for text. An integer never has one.
    """
    if isinstance(value, tuple):
        return f"[{','.join(map(as_text, value))}]"
    return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value)) if isinstance(value, float) else str(value)


def fill(text: str, values: Mapping[str, object]) -> str:
    """`text` with each placeholder that `values` names. What is filled in is never read again."""

    def filled(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped:
            return escaped
        return as_text(values[name]) if name in values else match[0]

    return _PLACEHOLDER.sub(filled, text)


def filled_words(words: Iterable[str], values: Mapping[str, object]) -> list[str]:
    """A command with its placeholders filled. An empty value drops its word, as for a switch."""
    return [filled for word in words if (filled := fill(word, values)) or not word]


def finder(old: str) -> re.Pattern[str]:
    """Finds `old`, but not `seed = 42` inside `data_seed = 42` or `seed = 421`."""
    before = r"(?<!\w)" if re.match(r"\w", old) else ""
    after = r"(?!\w|\.\d)" if re.match(r"\w", old[-1]) else ""
    return re.compile(before + re.escape(old) + after)


def _named_in(text: str) -> set[str]:
    return {name for _, name in _PLACEHOLDER.findall(text) if name}


def taken(script: Script) -> set[str]:
    """The names of the values that reach the script. A function with `**kwargs` takes "**" too."""
    names = {
        name
        for text in [*script.words, *(script.replace or {}).values()]
        for name in _named_in(text)
    }
    if callable(script.command):
        receiver = knobs.Receiver.of("function", script.command, ())
        names.update(receiver.defaults)
        if receiver.open:
            names.update(("**", "seed"))
    return names


def _needed(script: Script) -> set[str]:
    """The names that need a value. Braces in a path that exists, or in the old text, are text."""
    if callable(script.command):
        names = set(knobs.Receiver.of("function", script.command, ()).required)
    else:
        words = [word for word in script.words if not os.path.exists(word.rpartition("=")[2])]
        names = {name for word in words for name in _named_in(word)}
    edits = (script.replace or {}).items()
    return names.union(*(_named_in(new) - _named_in(old) for old, new in edits))


def require_filled(script: Script, names: Collection[str], epochs: int | None) -> None:
    """Insist that the knobs `names` all reach the script, and that it needs no others."""
    given = set(names)
    if epochs is not None:
        given.add("epochs")
    reach = taken(script)
    function = callable(script.command)
    unfilled = _needed(script) - given - set(OFFERED)
    if unfilled:
        name = min(unfilled)
        if function:
            raise InputError(
                f"The function needs a value for {name!r}. Add it to the space, or give it a "
                "default."
            )
        raise InputError(
            f"The script has {{{name}}}, but no knob is called {name}. Tune it, as with "
            f"--tune {name}=1e-4..1e-2, or write {{{{{name}}}}} for the braces themselves."
        )
    unused = given - reach
    if unused and "**" not in reach:
        name = min(unused)
        way = f"Give it a parameter {name}" if function else f"Write {{{name}}} in the command"
        raise InputError(f"{name} does not reach the script. {way}, or leave it out.")
    for word in sorted(_SHELL_OPERATORS.intersection(script.words)):
        if isinstance(script.command, str) and f" {word} " in f" {script.command} ":
            raise InputError(
                f"No shell runs the command, so {word} would be an argument. Put the steps in a "
                "script file, and run that."
            )
