import subprocess
import sys

import pytest

from support import REPOSITORY
from support.workspace import ROCK
from tasks.host import resources


@pytest.fixture
def chain(workspace):
    workspace.script("base")
    workspace.script("middle", artifact_deps=["base"])
    workspace.script("top", artifact_deps=["middle"], runtime_deps=[])
    return workspace


def test_a_dry_run_says_what_would_happen_and_does_none_of_it(chain):
    assert set(chain.rock("build", "--dry-run").statuses.values()) == {"pending"}
    assert not any(each.is_file() for each in chain.store.rglob("*"))
    chain.rock("build")
    chain.write("middle/new", "")
    run = chain.rock("build", "--dry-run")
    assert run.statuses == {"base": "up-to-date", "middle": "pending", "top": "pending"}
    assert run.step("top")["reason"] == "it rebuilds if the output of middle changes"


def test_why_names_the_part_that_moved_and_the_chain(chain):
    chain.rock("build")
    assert "top is up to date" in chain.plain("why", "top").stdout
    chain.artifact("base")["build"]["env"] = {"LEVEL": "2"}
    chain.write("top/top.txt", "edited")
    said = chain.plain("why", "top").stdout
    assert "top would be built: top/top.txt changed" in said
    assert "base would be built first: variable LEVEL was added" in said
    assert chain.rock("why", "top", "base").json["chain"] == ["top", "middle", "base"]
    assert "but top needs base" in chain.plain("why", "base", "top").stdout


def test_a_dependency_that_the_platform_disables_is_dropped_and_why_says_so(chain):
    chain.artifact("base", disable_platforms=["linux"])
    assert chain.rock("build").statuses == {"middle": "built", "top": "built"}
    assert (
        "is built without base, which is disabled on linux" in chain.plain("why", "middle").stdout
    )
    assert "is disabled on linux" in chain.plain("build", "--only", "base", code=2).stderr


def test_clean_removes_the_workspaces_copy_and_the_store_brings_it_back(chain):
    chain.rock("build")
    chain.plain("clean", "--only", "top")
    assert chain.rock("build").statuses == {
        "base": "up-to-date",
        "middle": "up-to-date",
        "top": "cached",
    }
    chain.plain("clean")
    assert set(chain.rock("build").statuses.values()) == {"cached"}


def test_build_affected_builds_what_the_change_reaches(chain):
    chain.script("apart")
    chain.commit()
    assert chain.rock("build", "--affected", "--base", "HEAD").statuses == {}
    chain.write("middle/new", "")
    assert set(chain.rock("build", "--affected", "--base", "HEAD").statuses) == {
        "base",
        "middle",
        "top",
    }


def test_what_the_host_lacks_is_reported_before_anything_is_built(workspace):
    workspace.script("first")
    workspace.program("app", host_packages=["libno-such-dev"], build={"tools": ["no-such-tool"]})
    said = workspace.plain("build", code=1, env={"CC": "no-such-cc"}).stderr
    assert all(each in said for each in ("no-such-cc", "no-such-tool", "install libno-such-dev"))
    assert not (workspace.root / ".rock/v1/units").exists()


def test_run_passes_on_the_exit_code(chain):
    chain.plain("run", "base", "--", "sh", "-c", "exit 7", code=7)
    assert "cannot run nothing" in chain.plain("run", "base", "--", "nothing", code=127).stderr


@pytest.mark.parametrize("arguments", [["build"], ["build", "--json", "-C", "base"]])
def test_a_build_with_nothing_to_do_imports_no_library_and_prints_the_same(chain, arguments):
    chain.plain(*arguments)
    (chain.root / "BUILD_TOPOLOGY.toml").touch()
    slow = chain.plain(*arguments)
    fast = chain.plain(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert not any(each in fast.stderr for each in ("click", "msgspec", "networkx", "doit"))
    if "--json" in arguments:
        assert fast.json["steps"] == [step | {"seconds": 0} for step in slow.json["steps"]]
    else:
        assert fast.stdout == slow.stdout


def test_a_file_changed_within_the_clocks_tick_is_not_trusted(tmp_path):
    from tasks.statcache.stat_set import StatSet

    (tmp_path / "file").touch()
    changed = (tmp_path / "file").stat().st_ctime_ns
    for since, settled in ((changed, False), (changed + 3 * 10**9, True)):
        watch = StatSet(since)
        watch.stat(tmp_path / "file")
        assert watch.settled == settled


@pytest.mark.parametrize(
    "start", [ROCK, [sys.executable, "-c", "from rock.main import main; main()"]]
)
def test_a_project_may_have_its_own_tasks_and_topology_modules(chain, start):
    chain.write("tasks.py", "raise SystemExit('the wrong tasks')")
    chain.write("topology/__init__.py", "raise SystemExit('the wrong topology')")
    chain.save()
    env = chain.env | {"PYTHONPATH": f"{chain.root}:{REPOSITORY}"}
    done = subprocess.run(
        [*start, "build"], cwd=chain.root, env=env, capture_output=True, text=True
    )
    assert "3 built" in done.stdout, done.stderr


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/outer/inner\n",
            "sys/fs/cgroup/outer/cpu.max": "50000 100000\n",
            "sys/fs/cgroup/outer/inner/cpu.max": "max 100000\n",
            "sys/fs/cgroup/outer/inner/memory.max": f"{1 << 28}\n",
        },
        {
            "proc/self/cgroup": "4:memory:/job\n3:cpu,cpuacct:/job\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "100000\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": f"{1 << 28}\n",
        },
    ],
)
def test_the_default_jobs_follow_the_control_group(workspace, files):
    for path, text in files.items():
        workspace.write(path, text)
    assert (resources.cores(workspace.root), resources.memory(workspace.root)) == (1, 1 << 28)
    assert resources.default_jobs(workspace.root) == 1
