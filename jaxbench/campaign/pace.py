"""How freely each kind of campaign spends runs."""

from typing import NamedTuple


class Pace(NamedTuple):
    """The sizes of a campaign's stages.

    Attributes:
        screen_seeds: The most seeds of a screen.
        confirmation_seeds: The most of a confirmation, unless the user says otherwise.
        total_seeds: Those on which a champion is measured against the first baseline.
        runs_are_dear: Whether a screen starts on two seeds, and every run is kept with its log.
        data_may_change: Whether a champion's screen must be looked up again for each attempt.
    """

    screen_seeds: int
    confirmation_seeds: int
    total_seeds: int
    runs_are_dear: bool
    data_may_change: bool


PACES = {
    "engine": Pace(64, 128, 16, runs_are_dear=False, data_may_change=False),
    "tree": Pace(8, 32, 8, runs_are_dear=True, data_may_change=True),
}
