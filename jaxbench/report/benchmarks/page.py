"""What a benchmark's report shows."""

from collections.abc import Iterator

from jaxbench.report import page
from jaxbench.report.benchmarks import table
from jaxbench.report.benchmarks.document import Benchmark, TrackRecord
from jaxbench.report.page import Notes, Page, TextTable
from jaxbench.report.prose import number, percent, percents
from jaxbench.report.suites.document import MeanGain, folder_of
from jaxbench.spec.space import describe


def _gain(gain: MeanGain | None) -> list[str]:
    if gain is None:
        return ["", ""]
    return [f"{percent(gain.estimate)} {percents(gain.ci)}", f"{gain.p_value:.2g}"]


def _verdicts(benchmark: Benchmark) -> TextTable:
    rows = [
        [arm.name, arm.practical_verdict, *_gain(arm.gain)]
        for arm in benchmark.ranked
        if arm.practical_verdict
    ]
    return TextTable("All tracks together", ["arm", "verdict", "gain", "corrected p"], rows)


def _on_track(benchmark: Benchmark, track: TrackRecord) -> TextTable:
    rows = []
    for arm in benchmark.ranked:
        entry = arm.tracks[track.name]
        milliseconds = entry.step_seconds and 1000 * entry.step_seconds
        rows.append(
            [
                arm.name,
                entry.practical_verdict or "baseline",
                page.mean_and_spread(entry.scores),
                *_gain(entry.gain),
                number(milliseconds, missing="", digits=3),
                describe(entry.best_cfg or {}),
            ]
        )
    scores = f"{track.metric} ± sd"
    header = ["arm", "verdict", scores, "gain", "corrected p", "ms a step", page.TUNED_TO]
    return TextTable(f"On {track.name} ({track.metric_direction})", header, rows)


def _tracks(benchmark: Benchmark, linked: bool) -> TextTable:
    tracks = benchmark.tracks
    rows = [
        [track.name, track.model, str(track.steps or ""), track.metric, number(track.ideal, "", "")]
        for track in tracks
    ]
    links = [f"{folder_of(track.place)}/report.html" for track in tracks] if linked else []
    return TextTable("Tracks", ["track", "model", "steps", "metric", "ideal"], rows, links)


def _setup(benchmark: Benchmark) -> Iterator[str]:
    runs = sum(entry.runs for arm in benchmark.ranked for entry in arm.tracks.values())
    resumed = f", {benchmark.resumed_runs} of them resumed" if benchmark.resumed_runs else ""
    yield (
        f"Size {benchmark.size}, {benchmark.n_seeds} seeds, equal {benchmark.budget}: "
        f"{runs} runs{resumed}, in {benchmark.runtime_sec:.1f} s."
    )


def of(benchmark: Benchmark, linked: bool) -> Page:
    """The page, with links to the tracks' own reports if they are saved beside it."""
    details = [
        _verdicts(benchmark),
        *(_on_track(benchmark, track) for track in benchmark.tracks),
        _tracks(benchmark, linked),
        page.looks(benchmark.looks, benchmark.alpha),
    ]
    notes = [
        Notes("Setup", list(_setup(benchmark))),
        Notes("Limitations", benchmark.limitations.splitlines()),
        page.software(benchmark.environment),
    ]
    return Page(
        title=f"jaxbench benchmark: {benchmark.name}",
        headline=benchmark.headline,
        tone="race",
        effect=benchmark.verdict.removeprefix(benchmark.headline).strip(),
        findings=benchmark.findings,
        results=table.as_text(benchmark),
        details=[detail for detail in details if detail.rows],
        notes=notes,
        command=benchmark.how_to_run,
    )
