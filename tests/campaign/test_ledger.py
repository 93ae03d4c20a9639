import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxbench as jb
from jaxbench.campaign import ledger as events
from jaxbench.campaign import status as views
from jaxbench.campaign.log import LedgerFile

FACTS, IDENTITY = events.TrackFacts("t", "MSE", False, "", (), ()), events.Identity("", "", "")
START = events.Start(1, "", 0.05, 0, 128, "steps", 1.0, FACTS, "first", IDENTITY, {}, None)


@given(st.lists(st.sampled_from(["kept", "unproven", None]), max_size=60))
def test_whatever_happens_the_losing_shares_sum_to_under_alpha_and_no_seed_repeats(outcomes):
    ledger, lost, roots = events.Ledger(START, START), 0.0, []
    for k, status in enumerate(outcomes):
        settings = ledger.next_confirmation()
        ledger = ledger.after(events.Begin("", str(k), "", None, {}))
        ledger = ledger.after(events.Confirm(settings.alpha, settings.seed))
        ledger = ledger.after(events.End(status, "retry")) if status else ledger  # Else killed.
        lost, roots = (
            lost + settings.alpha * (status != "kept"),
            [*roots, settings.seed, ledger.root("total")],
        )
        assert lost + ledger.alpha_left == pytest.approx(0.05)
        assert settings.alpha > 0
    assert len({ledger.root("screen"), *roots}) == 1 + len(roots)
    winners = [str(k) for k, status in enumerate(outcomes) if status == "kept"]
    assert ledger.champion.name == ["first", *winners][-1]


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
        assert before == names(reader) == ["a", "b"][: whole[first:length].count(b"}}")]
        writer.add(events.Begin("", "c", "", None, {}))
        assert names(reader) == names(writer) == [*before, "c"]
        assert path.read_bytes().startswith(whole[:length])


def test_a_lost_entry_is_noticed(tmp_path):
    (tmp_path / "ledger.jsonl").write_text('{"entry": 0}\n{"ent\n{"entry": 2}\n')
    with pytest.raises(jb.InputError, match="lost entries"):
        jb.load(tmp_path)


def test_the_detectable_gain_is_found_about_four_times_in_five():
    ledger = events.Ledger(START, START).after(events.Begin("", "", "", None, {}))
    ledger = ledger.after(events.End("discarded", "try_another", spread=0.1))
    level = ledger.next_confirmation().alpha / len(ledger.next_confirmation().looks())
    draws = np.random.default_rng(0).normal(ledger.detectable(), 0.1, (100, 128))
    found = [jb.stats.paired_test(np.zeros(128), own, alpha=level).significant for own in draws]
    assert np.mean(found) == pytest.approx(0.8, abs=0.1)


def test_an_attempts_json_stays_under_two_kilobytes(tmp_path):
    long = "🙂" * 5000
    findings = [events.Finding("diverged", "warning", "idea", long)] * 30
    end = events.End(
        "crashed", "fix_it", findings=findings, error=long, report="attempts/1/report.json"
    )
    entry = events.Entry(1, events.Begin("", long, long, None, {}), long, 0.1, 0, end)
    brief = views.attempt(entry, tmp_path).to_json()
    assert len(brief.encode()) < 2000
    assert json.loads(brief)["next_action"] == "fix_it"
