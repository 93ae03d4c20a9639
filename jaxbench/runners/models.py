"""Keeping an arm's model in its output folder, so that exporting it needs none of its code."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from jaxbench.exports import records
from jaxbench.exports.records import Kept, Scaling, SeedModel
from jaxbench.spec import errors
from jaxbench.spec.seeds import Seed, Stream
from jaxbench.spec.space import Config
from jaxbench.storage import folders
from jaxbench.tracks.source import Draw, Source
from jaxbench.tracks.track import Track, draw_data, source_of


def _scaling(gain: ArrayLike, offset: ArrayLike) -> Scaling:
    return Scaling(
        *(np.atleast_1d(values).tolist() for values in np.broadcast_arrays(gain, offset))
    )


def _scalings(source: Source, draw: Draw, inputs: int) -> list[Scaling | None]:
    """For each input, the pool's scaling followed by the seed's, as one gain and offset."""
    scalings: list[Scaling | None] = [None] * inputs
    fits = draw.fitted[0] if source.moves else ()
    for k, ((shift, divisor), fitted) in enumerate(zip(source.moves, fits, strict=True)):
        if fitted:
            mean, gain = (np.asarray(values, float) for values in fitted)
            scalings[k] = _scaling(gain / divisor, -(shift / divisor + mean) * gain)
    return scalings


def _target(source: Source, draw: Draw, outputs: int) -> Scaling | None:
    if not draw.targets or np.size(draw.targets[0]) != outputs:
        return None
    mean, spread = (np.asarray(values, float) * source.scale**0.5 for values in draw.targets)
    return _scaling(spread, mean + source.shift)


def keep(
    folder: Path,
    track: Track,
    name: str,
    sources: Mapping[str, str],
    runs: Sequence[tuple[Seed, Config, str]],
    portable: Callable[[Config], tuple[bytes, Sequence[str], Sequence[str], Sequence[str]]],
) -> None:
    """Write each seed's model. Configurations that share a program share its file."""
    home = folder / records.FOLDER
    source = source_of(track)
    files = dict[bytes, str]()
    models = []
    lacking = None
    for seed, config, run_id in runs:
        try:
            program, weights, knobs, inputs = portable(config)
        except Exception as error:  # It calls Python, or code that only this machine has.
            lacking = errors.summary(error)[:200]
            break
        if program not in files:
            files[program] = f"{len(files)}.jaxexport"
        draw = draw_data(track, seed) if source.draw else Draw(())
        models.append(
            SeedModel(
                run_id,
                files[program],
                weights,
                inputs,
                config,
                [float(config[knob]) for knob in knobs],  # type: ignore[arg-type]
                seed.keys()[Stream.MODEL].tolist(),
                _scalings(source, draw, len(inputs)),
                _target(source, draw, track.outputs),
            )
        )
    kept = Kept(records.FORMAT_VERSION, name, source.encoding, sources, models, lacking)
    home.mkdir(exist_ok=True)
    for earlier in home.glob("*.jaxexport"):
        if earlier.stem.isdigit():
            earlier.unlink()
    folders.put(home / records.KEPT, msgspec.json.encode(kept, enc_hook=str))
    for program, file in files.items():
        folders.put(home / file, program)
