"""Runs one job of a saved plan: imports earlier jobs' trees, runs rock, and exports its own."""

import io
import json
import os
import shlex
import shutil
import tempfile
import time
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from rock.ci import history, job_artifacts
from rock.ci.history import JobReport, Times
from rock.ci.plan import Job
from rock.ci.runners import unseen_runner
from rock.ui.output import remark
from tasks.cache.run_manifest import Outputs
from tasks.cache.store import TREES, Store, default_folder
from tasks.fs.files import empty_folder
from tasks.secret import Secret
from tasks.test.cases import NOT_RUN
from tasks.test.keys import RUNNER
from tasks.workspace.paths import WorkspacePaths, file_name
from topology.graph.units import Unit
from topology.model.ci import Ci

Document = dict[str, Any]


def run_job(topology_file: Path, ci: Ci, job: Job, remote: Secret | None) -> tuple[bool, Document]:
    """Return whether the job passed, and its steps and cases. Call it in the workspace."""
    workspace = topology_file.parent
    reports = workspace / job_artifacts.REPORTS / job.id
    empty_folder(reports)
    job_artifacts.require_outputs(workspace, job.id, job.needs)
    store = Store(default_folder(), spare=WorkspacePaths(workspace).root / "store")
    flags = ["--topology", str(topology_file)]
    flags += ["--remote-cache", remote.reveal()] if remote else []
    os.environ[RUNNER] = unseen_runner(ci, job.runner, job.image)
    done: Document = {"steps": [], "cases": []}
    times: dict[str, Times] = defaultdict(Times)
    passed, started = True, time.monotonic()
    with store.in_use():
        job_artifacts.import_trees(workspace, store)
        for command in job.commands:
            code, document = _rock(command, flags)
            for key, found in done.items():
                found += document.get(key, ())
            _add_times(times[command[command.index("--profile") + 1]], document)
            passed = passed and not code
            if code and command[0] == "build":
                break
        if passed and job.kind == "build":
            job_artifacts.export_trees(workspace, job.id, _new_trees(workspace, job, store, remote))
    for step in done["steps"]:
        if step["status"] == "failed" and (log := Path(step.get("log", ""))).is_file():
            name = "-".join(
                map(str, (_unit(step), step.get("suite", "build"), step.get("shard", 1)))
            )
            shutil.copyfile(log, reports / f"{file_name(name)}.log")
    report = JobReport(
        passed=passed,
        seconds=round(time.monotonic() - started, 3),
        times=times.pop(job.profile, Times()),
        other_times=dict(times),
    )
    history.save(reports / history.REPORT, report)
    return passed, done


def _rock(command: tuple[str, ...], flags: list[str]) -> tuple[int, Document]:
    """Run a rock command in this process, so that a signal which cancels the job reaches it."""
    remark(f"$ rock {shlex.join(command)}")
    with redirect_stdout(io.StringIO()) as output:
        rock = click.get_current_context().find_root().command
        code = rock.main([*command, *flags, "--json"], "rock", standalone_mode=False)
    return code, json.loads(output.getvalue())


def _new_trees(workspace: Path, job: Job, store: Store, remote: Secret | None) -> dict[str, Path]:
    """The trees that are neither in the remote cache nor in an earlier job's outputs."""
    made = Outputs.read([workspace / job_artifacts.OUT / job.id / job_artifacts.MANIFESTS])
    trees = {each.result.tree for file in made.manifests.values() for each in file.outputs}
    given = job_artifacts.trees_in(workspace / job_artifacts.IN)
    trees -= {digest for digest, file in given.items() if file.parents[1].name in job.needs}
    with tempfile.TemporaryDirectory() as empty:
        shared = Store(Path(empty), remote)
        here = (each for each in sorted(trees) if store.has(TREES, each))
        return {each: store.path(TREES, each) for each in here if not shared.has_tree(each)}


def _unit(entry: Document) -> Unit:
    return Unit(entry["artifact"], entry["variant"], entry["target"])


def _add_times(times: Times, done: Document) -> None:
    """A suite's time is that of a full run, and so includes the cases that had a pass."""
    reused: dict[str, float] = defaultdict(float)
    for case in done.get("cases", ()):
        if case["status"] not in ("failed", *NOT_RUN):
            suite = f"{_unit(case)}/{case['suite']}"
            times.cases.setdefault(suite, {})[case["name"]] = case["seconds"]
            reused[suite] += case["seconds"] if case["cached"] else 0
    for step in done.get("steps", ()):
        if step["kind"] == "build" and step["status"] == "built":
            times.steps[str(_unit(step))] = step["seconds"]
        elif step["kind"] == "test" and step["status"] == "passed":
            suite = f"{_unit(step)}/{step['suite']}"
            times.steps[suite] = (step["seconds"] + reused[suite]) * step["shards"]
