import json
import os
import tempfile

import pytest

# One compile cache for the whole session, shared with its workers and subprocesses. Many tests
# train the same small programs, and compiling is most of their time. It has no size limit: with
# one, JAX scans every entry at each write, under a lock. A half-written entry is compiled again.
if "JAXBENCH_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="jaxbench-tests-")
    os.environ["JAXBENCH_TEST_CACHE"] = _cache.name
os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["JAXBENCH_TEST_CACHE"]
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["JAXBENCH_CACHE"] = "off"
# The tolerances are float32's, and tests that share a GPU must not each reserve most of it.
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "float32")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

from hypothesis import settings
from hypothesis.internal.conjecture import providers

# Hypothesis also draws the literals of whatever modules a worker has imported so far, which would
# make even seeded examples depend on the order of the tests.
if hasattr(providers, "_local_constants"):
    providers._get_local_constants = lambda: providers._local_constants

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and give its exit status, output and error output."""
    from jaxbench.cli import main

    def call(*arguments):
        with pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return exit_.value.code, captured.out, captured.err

    return call


@pytest.fixture(params=["loop", "wide"])
def layout(request, monkeypatch):
    """Run the test, and any process that it starts, in each layout."""
    monkeypatch.setenv("JAXBENCH_LAYOUT", request.param)
    return request.param


@pytest.fixture
def write(tmp_path):
    """Write text, bytes or JSON data to a new file."""

    def call(content, name="data.csv"):
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return call


@pytest.fixture(scope="session")
def healthy():
    """A real win, with nothing wrong."""
    import optax

    import jaxbench as jb

    return jb.run(jb.Experiment("tabular", jb.Arm(optax.sgd), jb.Arm(optax.adam)))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's current folder, with a training script. Its name would trouble a shell."""
    import scripted

    (folder := tmp_path / "my 'project'; {x}").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    scripted.write_script()
    return folder
