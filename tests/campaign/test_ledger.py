import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxbench as jb
from jaxbench.campaign import events, status
from jaxbench.campaign.ledger import Entry, Ledger
from jaxbench.campaign.ledger_file import LedgerFile

FACTS, IDENTITY = events.TrackFacts("t", "MSE", False, "", (), ()), events.Identity("", "", "")
START = events.Start(2, "", 0.05, 0, 128, "steps", 1.0, FACTS, "first", IDENTITY, {}, None)


@given(
    st.data(),
    st.lists(st.sampled_from(["wins", "no worse", "beats one", "loses", "killed"]), max_size=40),
)
def test_in_any_order_the_spent_shares_sum_to_under_alpha_and_no_seed_repeats(data, outcomes):
    ledger, lost, roots, standing = Ledger.of(START), 0.0, [], [0]
    for k, outcome in enumerate(outcomes):
        ledger = ledger.after(
            events.Begin("", str(k + 1), "", None, {}, no_worse=0.02 * (outcome == "no worse"))
        )
    for number, outcome in data.draw(st.permutations(list(enumerate(outcomes, start=1)))):
        share, root = ledger.next_alpha, ledger.next_confirmation().seed
        ledger = ledger.after(events.Confirm(share, root, number))
        if outcome != "killed":
            end = "unproven" if outcome == "loses" else "kept"
            ledger = ledger.after(
                events.ended(end, "", attempt=number, beats_all=outcome == "wins")
            )
        stay = {"wins": [], "no worse": standing, "beats one": standing[:-1]}
        standing = [*stay[outcome], number] if outcome in stay else standing
        lost, roots = lost + share * (outcome != "wins"), [*roots, root, ledger.total_root(number)]
        assert lost + ledger.alpha_left == pytest.approx(0.05)
        assert 0 < share <= 0.025
        assert list(ledger.unbeaten) == standing
    assert len({ledger.screen().seed, ledger.total_root(0), *roots}) == 2 + len(roots)


@pytest.mark.slow
def test_a_write_may_stop_at_any_byte(tmp_path):
    def names(log):
        return [entry.begin.name for entry in log.ledger.entries]

    path, log = tmp_path / "ledger.jsonl", LedgerFile(tmp_path)
    log.add(START)
    first = path.stat().st_size
    for name in "ab":
        log.add(events.Begin("", name, "", None, {}))
    whole = path.read_bytes()
    for length in range(first, len(whole)):
        path.write_bytes(whole[:length])
        reader, writer = LedgerFile(tmp_path), LedgerFile(tmp_path)
        before = names(writer)
        assert before == names(reader) == ["a", "b"][: whole[first:length].count(b"[]}")]
        writer.add(events.Begin("", "c", "", None, {}))
        assert names(reader) == names(writer) == [*before, "c"]
        assert path.read_bytes().startswith(whole[:length])


def test_a_lost_entry_is_noticed(tmp_path):
    (tmp_path / "ledger.jsonl").write_text('{"entry": 0}\n{"ent\n{"entry": 2}\n')
    with pytest.raises(jb.InputError, match="lost entries"):
        jb.load(tmp_path)


def test_an_attempts_json_stays_under_two_kilobytes(tmp_path):
    long, third = "🙂" * 5000, -1 / 3e5
    findings = [events.Finding("diverged", "warning", "idea", long)] * 30
    stage = events.Figures(128, third, (third, third), third, third)
    end = events.End(
        "crashed",
        "speed_it_up",
        third,
        (third, third),
        1,
        third,
        128,
        third,
        third,
        findings,
        long,
        report="attempts/1/report.json",
        reason=long,
        screen=stage,
        changed=[long] * 20,
        cost=third,
    )
    begin = events.Begin("", long, long, None, {})
    entry = Entry(1, begin, long, third, third, events.Confirm(third, 2), end)
    brief = status.attempt(entry, tmp_path).to_json()
    assert len(brief.encode()) < 2000
    assert json.loads(brief)["next_action"] == "speed_it_up"
