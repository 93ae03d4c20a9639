"""Tables whose rows would be learned by heart, or whose target is unclear."""

import numpy as np
import pandas as pd
import pytest
from helpers import parts

import jaxbench as jb

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(200, 4))).add_prefix("x").assign(y=RNG.normal(size=200))


def test_a_repeated_identifier_must_be_a_group_or_be_dropped():
    table = TABLE.assign(patient_id=1000 + np.arange(200) // 4)
    with pytest.raises(jb.InputError, match=r"--group patient_id.*--drop patient_id"):
        jb.Track.from_table(table, target="y")
    for settled in ({"group": "patient_id"}, {"drop": ["patient_id"]}):
        assert parts(jb.Track.from_table(table, target="y", **settled))[0][0].shape[1] == 4


def test_copies_of_test_rows_are_not_trained_on():
    training, validation, test = parts(jb.Track.from_table(TABLE, target="y", test=TABLE[:80]))
    assert (len(training[1]) + len(validation[1]), len(test[1])) == (120, 80)


def test_codes_with_a_gap_need_the_task():
    table = TABLE.assign(y=RNG.choice([1, 2, 3, 5, 6, 7], 200))
    with pytest.raises(jb.InputError, match="--task"):
        jb.Track.from_table(table, target="y")
    assert jb.Track.from_table(table, target="y", task="classification").outputs == 6


def test_groups_of_the_test_file_are_not_trained_on():
    table = TABLE.assign(patient=np.arange(200) // 4)
    track = jb.Track.from_table(table[1::2], target="y", group="patient", test=table[:40:2])
    assert sum(len(y) for _, y in parts(track)[:2]) == 80
