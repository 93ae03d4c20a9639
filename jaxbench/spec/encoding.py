"""How raw rows became a track's inputs and labels, so that new rows can be treated alike."""

from collections.abc import Sequence
from typing import Literal

import msgspec


class Feature(msgspec.Struct, frozen=True):
    """A table's column. A number, or a date in days, loses `offset`. Text is one-hot encoded.

    Attributes:
        form: The format of a date.
        categories: The text of each indicator; null for the one that marks a gap.
    """

    name: str
    kind: Literal["number", "date", "text"]
    offset: float = 0.0
    form: str = ""
    categories: Sequence[str | None] = ()


class Encoding(msgspec.Struct, frozen=True):
    """The `features` of a table, and the `classes` that a classifier's outputs stand for."""

    features: Sequence[Feature] = ()
    classes: Sequence[str | bool | int | float] = ()
