"""Limits on memory and cores, wherever each version of cgroups keeps them."""

import math

import pytest

from jaxbench.engine import cgroups

SECOND = {
    "slurm/job_7/memory.max": "4096",
    "slurm/job_7/step_0/memory.max": "max",
    "slurm/cpu.max": "250000 100000",
    "slurm/job_7/cpu.max": "max 100000",
}
FIRST = {
    "memory/slurm/job_7/memory.limit_in_bytes": "4096",
    "memory/memory.limit_in_bytes": "9223372036854771712",
    "cpu,cpuacct/cpu.cfs_quota_us": "300000",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
    "cpu,cpuacct/box/cpu.cfs_quota_us": "-1",
    "cpu,cpuacct/box/cpu.cfs_period_us": "100000",
}


@pytest.mark.parametrize(
    ("groups", "files"),
    [("0::/slurm/job_7/step_0", SECOND), ("4:memory:/slurm/job_7\n2:cpu,cpuacct:/box", FIRST)],
)
def test_the_tightest_limit_above_the_process_binds(tmp_path, groups, files):
    assert cgroups.memory_limit(tmp_path) == cgroups.core_limit(tmp_path) == math.inf
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (cgroups.memory_limit(tmp_path), cgroups.core_limit(tmp_path)) == (4096, 3)
