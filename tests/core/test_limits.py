import subprocess
import sys

import pytest

from rocwise.core.limits import iter_cgroup_available_bytes


@pytest.mark.parametrize(
    ("line", "directory", "file_names"),
    [
        ("0::/pod/job", "pod", "memory.max memory.current inactive_file"),
        (
            "4:memory:/docker/1f",
            "memory",
            "memory.limit_in_bytes memory.usage_in_bytes total_inactive_file",
        ),
    ],
)
def test_cgroup_limit_applies_from_any_ancestor(tmp_path, line, directory, file_names):
    limit, usage, cache = file_names.split()
    contents = {
        "proc/self/cgroup": f"2:cpu:/\n{line}\n",
        f"sys/fs/cgroup/{directory}/{limit}": "1000\n",
        f"sys/fs/cgroup/{directory}/{usage}": "700\n",
        f"sys/fs/cgroup/{directory}/memory.stat": f"anon 500\n{cache} 200\n",
        "sys/fs/cgroup/pod/job/memory.max": "max\n",
    }
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(iter_cgroup_available_bytes(tmp_path)) == [500]


@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -v")
def test_check_memory_respects_ulimit():
    script = (
        "import resource, psutil; from rocwise.core.limits import check_memory;"
        "limit = psutil.Process().memory_info().vms + 2 * 10**8;"
        "resource.setrlimit(resource.RLIMIT_AS, (limit, limit));"
        "check_memory(4 * 10**8, 'It', '')"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "It needs about 0.4 GB of memory, and 0.2 GB is free" in process.stderr
