import json
import math
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxbench.importers import printed

PRINTS = Path(__file__).parents[1] / "data/prints"


def values(path, name, pattern=None):
    return [one.value for one in printed.values(path, name, pattern)]


@pytest.mark.parametrize(
    "case",
    json.loads((PRINTS / "cases.json").read_text()),
    ids=lambda case: f"{case['file']}-{case['metric']}",
)
def test_what_real_tools_print(case):
    found = values(PRINTS / case["file"], case["metric"], case.get("pattern"))
    assert found[-1] == pytest.approx(float(case["value"]), nan_ok=True, rel=1e-12)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("loss: 1e-3, loss=.5 loss -2 loss: −3.", [1e-3, 0.5, -2, -3]),
        ("loss: 1,234.5 and loss=0.5,7", [1234.5, 0.5]),
        ("loss: 0,53 loss 0:01:12 loss 1.2.3 loss information loss: null", []),
        ("val_loss: 1 loss_scale: 2 train/loss: 3 aux-loss 4 loss.weight=5 losses 6", []),
        ("loss 1, val loss 2, best loss 3\nFinal loss: 4\ntest loss 5", [1, 4]),
        ("train loss 1, val loss 2", [1, 2]),
        ("loss 1 (2)\n[3/4] loss 5 (6)\n[3/4] loss 7 (8%)", [1, 6, 7]),
        (
            "{'loss': [3, 2.5, np.float32(1e-1)]} loss tensor([[4.]]) loss [3/9] loss [7, 8,",
            [3, 2.5, 0.1, 4],
        ),
        ("loss: 0.98 -> 0.8, the loss is 0.7", [0.8, 0.7]),
        ("loss: -inf", [-math.inf]),
        (b"\xff\xfe loss: 2", [2]),
    ],
)
def test_whole_names_and_whole_numbers(write, text, expected):
    assert values(write(text), "loss") == expected


@given(
    st.lists(st.floats(allow_nan=False), max_size=40),
    st.integers(40, 200),
    st.sampled_from(["\n", "\r", "\r\n"]),
)
def test_any_numbers_come_back_whatever_the_blocks(tmp_path_factory, numbers, block, end):
    path = tmp_path_factory.getbasetemp() / "log"
    path.write_bytes("".join(f"\x1b[1mé val loss\x1b[0m: {n!r}{end}" for n in numbers).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(printed, "_BLOCK", 2 * block)
        assert values(path, "val_loss") == numbers


@pytest.mark.parametrize(
    ("text", "doubted"),
    [
        ("loss 1\nTest loss 2", True),
        ("train loss 1, val loss 2", True),
        ("loss 1\nbest loss 1", False),
        ("Test loss 2", False),
    ],
)
def test_a_name_that_fits_two_scores_is_noticed(write, text, doubted):
    assert bool(printed.rival_lines(write(text), "loss")) == doubted


def test_a_huge_line_costs_no_memory(tmp_path):
    with (path := tmp_path / "log").open("wb") as file:
        file.write(b"loss: 1\n")
        file.seek(50_000_000)
        file.write(b" loss: 2")
    tracemalloc.start()
    assert values(path, "loss") == [1, 2]
    assert tracemalloc.get_traced_memory()[1] < 10_000_000
    tracemalloc.stop()
