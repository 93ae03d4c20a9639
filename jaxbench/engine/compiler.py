"""Finding the program that serves each configuration of an arm."""

import warnings
from concurrent.futures import ThreadPoolExecutor

from jaxbench.engine.backend import Backend
from jaxbench.engine.inputs import Feed
from jaxbench.engine.program import Program, program_for
from jaxbench.engine.recipe import Modes, Recipe, discover_modes
from jaxbench.engine.run import build_run
from jaxbench.spec import errors
from jaxbench.spec.experiment import Arm
from jaxbench.spec.space import Config

_MANY_PROGRAMS = 12


class Compiler:
    """Traces in the calling thread and compiles in others, so that arms compile side by side."""

    def __init__(self, feed: Feed, backend: Backend) -> None:
        self._feed = feed
        self._backend = backend
        self._threads = ThreadPoolExecutor(backend.cores, "jaxbench-compile")
        self._modes: dict[Recipe, Modes] = {}
        self._programs: dict[Recipe, Program] = {}

    def close(self) -> None:
        """Let the compiling threads end."""
        self._threads.shutdown(wait=False)

    def __call__(self, arm: Arm, config: Config) -> tuple[Recipe, Program]:
        """The recipe and program for `config`. Float knobs are traced wherever the code allows."""
        general = Recipe.of(arm, config, Modes())
        try:
            return self._lookup(Recipe.of(arm, config, self._modes.get(general, Modes())))
        except errors.InputError:
            raise
        except Exception:  # The code may only dislike tracers; if not, the next trace says why.
            pass
        try:
            self._trace(arm, config, Modes(static=frozenset(config)))
            self._modes[general] = discover_modes(config, lambda m: self._traces(arm, config, m))
            return self._lookup(Recipe.of(arm, config, self._modes[general]))
        except Exception as error:
            if errors.debugging() or isinstance(error, errors.InputError):
                raise
            failure = _without_library_frames(error)
        raise failure from None

    def _trace(self, arm: Arm, config: Config, modes: Modes) -> None:
        build_run(Recipe.of(arm, config, modes), self._feed, self._backend.on_cpu)

    def _traces(self, arm: Arm, config: Config, modes: Modes) -> bool:
        try:
            self._trace(arm, config, modes)
        except Exception:
            return False
        return True

    def _lookup(self, recipe: Recipe) -> tuple[Recipe, Program]:
        if recipe not in self._programs:
            program = program_for(recipe, self._feed, self._backend, self._threads)
            self._programs[recipe] = program
            floats = [name for name, value in recipe.static.items() if isinstance(value, float)]
            if floats and sum(r.arm is recipe.arm for r in self._programs) == _MANY_PROGRAMS:
                warnings.warn(
                    f"Your code needs the Python value of {errors.listing(floats)}, so each value "
                    "is compiled separately, which is slow. Use jnp functions and jnp.where on it.",
                    stacklevel=1,
                )
        return recipe, self._programs[recipe]


def _without_library_frames(error: Exception) -> Exception:
    """`error` as raised at the user's line, or as bad input if no line of theirs was running."""
    if frames := errors.user_traceback(error):
        return error.with_traceback(frames)
    return errors.InputError(
        f"The arm cannot be trained on this track. {errors.summary(error)}\n"
        "Check its hyperparameters and that its model suits the data. JAXBENCH_DEBUG=1 shows more."
    )
