import psutil
import pytest

from bigridge.core.machine import machine_memory

TOTAL = psutil.virtual_memory().total
V1 = "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7/step_0\n0::/"
V2 = "0::/slurm/job_7/step_0"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (V2, {"slurm/job_7/memory.max": 3000, "slurm/job_7/step_0/memory.max": "max"}, 3000),
        (V2, {"slurm/memory.max": 3000, "slurm/job_7/step_0/memory.high": 2000}, 2000),
        (V1, {"memory/slurm/job_7/memory.limit_in_bytes": 4000}, 4000),
        (V2, {"slurm/job_8/memory.max": 3000}, TOTAL),
        (None, {}, TOTAL),
    ],
    ids=["outer", "inner", "version 1", "another job's", "not Linux"],
)
def test_the_tightest_cgroup_around_the_process_counts(membership, files, expected, tmp_path):
    contents = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    for name, content in (contents | {"proc/self/cgroup": membership}).items():
        if content is not None:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
    assert machine_memory(tmp_path) == expected
