"""Generates the GitHub Actions workflow. It names no artifact: the plan fills its matrices.

Whatever an event or a plan supplies reaches a script only through a variable.
"""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from rock.ci import job_artifacts, matrices, runners
from rock.ci.events import GITHUB_NAMES, policies
from rock.ci.workflow import PLANNER_IMAGE, Location, Yaml, dump, install_script, planner_images
from topology.model.artifacts import Topology
from topology.model.ci import labels_of
from topology.model.fields import Strings

OUTPUTS = "rock-out-"
"""The name prefix of the workflow artifacts that pass between jobs."""
_REPORTS = "rock-report-"
_HEADER = "# Written by `rock ci workflow`. Edit the topology and run that again.\n"
_CHECKOUT = "actions/checkout@v6"
_UPLOAD = "actions/upload-artifact@v7"
_DOWNLOAD = "actions/download-artifact@v8"
_CACHE = "actions/cache/{}@v5"

_INSTALL = install_script("$RUNNER_TEMP") + 'echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"\n'
_CHECK_RESULTS = """\
status=0
for each in $RESULTS; do
  case "$each" in
    *=success,* | *=skipped,true) ;;
    *) echo "::error::${each%,*}"; status=1 ;;
  esac
done
exit "$status"
"""


def generate(topology: Topology, location: Location) -> str:
    return _HEADER + dump(_Writer(topology, location).document())


class _PlannedJob(NamedTuple):
    definition: Yaml
    idle: str
    """An expression that is true if the plan has nothing for the job to do."""


def _planned_job(needs: Strings, idle: str, definition: Yaml) -> _PlannedJob:
    # Without a status function, a job with nothing to do would make GitHub skip all later ones.
    conditions = ["!cancelled()", "needs.plan.result == 'success'", f"!({idle})"]
    conditions += (f"!contains(needs.*.result, '{each}')" for each in ("failure", "cancelled"))
    start = {"needs": ["plan", *needs], "if": _value(" && ".join(conditions))}
    return _PlannedJob(start | definition, idle)


class _Writer:
    def __init__(self, topology: Topology, location: Location) -> None:
        self._topology = topology
        self._ci = topology.document.ci
        self._location = location
        self._matrices = matrices.for_topology(topology)
        self._jobs = self._matrix_jobs()

    def document(self) -> Yaml:
        cache = f" || {_literal(self._ci.remote_cache)}" if self._ci.remote_cache else ""
        return {
            "name": "rock",
            "on": self._triggers(),
            "permissions": {},
            "concurrency": {
                "group": "rock-${{ github.event_name }}-${{ github.event.schedule }}-"
                "${{ github.event_name == 'workflow_dispatch' && github.run_id || github.ref }}",
                # Any label plans anew, since a skipped run would count as a pass. It can wait.
                "cancel-in-progress": "${{ github.event.action == 'synchronize' }}",
            },
            "defaults": {"run": {"shell": "bash"}},
            "env": {
                "ROCK_REMOTE_CACHE": _value(f"vars.ROCK_REMOTE_CACHE{cache}"),
                runners.VARIABLE: _value(f"vars.{runners.VARIABLE}"),
            },
            "jobs": {
                "plan": self._plan(),
                **{name: each.definition for name, each in self._jobs.items()},
                "result": self._result(),
                "record": self._record(),
            },
        }

    def _triggers(self) -> Yaml:
        known = policies(self._topology).values()
        crons = sorted({each.schedule for each in known if "schedule" in each.events})
        inputs = {
            "profile": "The profile to run.",
            "labels": "Labels as on a pull request, with commas between.",
            "run": "The id of an earlier run: build nothing, and test what it built.",
        }
        triggers: Yaml = {
            "pull_request": {
                "types": ["opened", "synchronize", "reopened", "labeled", "unlabeled"]
            },
            "merge_queue": {"types": ["checks_requested"]},
            "push": {"branches": [_branch_filter(each) for each in self._ci.branches]},
            "schedule": [{"cron": each} for each in crons],
            "manual": {
                "inputs": {k: {"description": v, "type": "string"} for k, v in inputs.items()}
            },
        }
        used = {"manual", *(event for each in known for event in each.events)}
        return {theirs: triggers[kind] for kind, theirs in GITHUB_NAMES.items() if kind in used}

    def _planner_image(self) -> str:
        images = {GITHUB_NAMES[k]: image for k, image in planner_images(self._topology).items()}
        if len(set(images.values())) == 1:
            return _text(images.popitem()[1])
        return _value(f"fromJSON({_literal(json.dumps(images))})[github.event_name]")

    def _as_planner(self) -> Yaml:
        image = self._planner_image()
        container = {"container": {"image": image}} if image else {}
        return {"runs-on": self._cpu(), **container, "timeout-minutes": 30}

    def _cpu(self) -> list[str]:
        return [_text(each) for each in labels_of(self._ci.runner)]

    def _plan(self) -> Yaml:
        outputs = ("jobs", "trusted", "recorded", *self._jobs)
        earlier = self._download(
            "Take the earlier run's outputs", f"{OUTPUTS}*", job_artifacts.EARLIER
        )
        earlier["with"] |= {"run-id": "${{ inputs.run }}", "github-token": "${{ github.token }}"}
        variables = self._read_secrets() | {
            PLANNER_IMAGE: self._planner_image(),
            matrices.VARIABLE: msgspec.json.encode(self._matrices).decode(),
        }
        plan = self._rock("ci plan --save", variables)
        return {
            **self._as_planner(),
            "permissions": {"contents": "read", "actions": "read"},
            "outputs": {name: _value(f"steps.plan.outputs.{name}") for name in outputs},
            "steps": [
                *self._prepare(planning=True),
                self._history("restore", **{"restore-keys": "rock-history-"}),
                {"if": "${{ inputs.run }}", **earlier},
                {"id": "plan", **plan},
                self._upload(OUTPUTS + job_artifacts.PLAN, job_artifacts.OUT),
            ],
        }

    def _matrix_jobs(self) -> dict[str, _PlannedJob]:
        jobs = {}
        for name, needs in self._matrices.builds.items():
            jobs[name] = self._matrix(name, needs, None)
        for name, needs in self._matrices.tests.items():
            selector = matrices.selector_of(name)
            jobs[selector] = self._selector(selector, needs)
            jobs[name] = self._matrix(name, (*needs, selector), selector)
        return jobs

    def _selector(self, name: str, needs: Strings) -> _PlannedJob:
        takes = _value(f"fromJSON(needs.plan.outputs.jobs).{name}.takes")
        definition = {
            **self._as_planner(),
            "permissions": {"contents": "read"},
            "outputs": {each: _value(f"steps.select.outputs.{each}") for each in ("jobs", "ids")},
            "steps": [
                *self._prepare(),
                self._download("Take the plan and the builds' outputs", takes),
                {"id": "select", **self._rock(f"ci select {name}", self._read_secrets())},
                self._upload(OUTPUTS + name, job_artifacts.OUT),
            ],
        }
        return _planned_job(needs, f"needs.plan.outputs.{name} != 'true'", definition)

    def _matrix(self, name: str, needs: Strings, selector: str | None) -> _PlannedJob:
        """A test matrix takes its jobs from its `selector`, if that has run."""
        ids, jobs = f"needs.plan.outputs.{name}", "needs.plan.outputs.jobs"
        if selector:
            selected = f"needs.{selector}.result == 'success' && needs.{selector}.outputs"
            ids, jobs = f"({selected}.ids || {ids})", f"{selected}.jobs || {jobs}"
        job, own = f"fromJSON({jobs})[matrix.job]", "${{ matrix.job }}"
        definition = {
            # act evaluates the matrix of a job that it skips, even if planning has failed.
            "strategy": {"fail-fast": False, "matrix": {"job": _value(f"fromJSON({ids} || '[]')")}},
            "runs-on": _value(f"{job}.runner"),
            "container": {"image": _value(f"{job}.image"), "options": _value(f"{job}.options")},
            "timeout-minutes": _value(f"{job}.timeout"),
            "permissions": {"contents": "read"},
            "steps": [
                *self._prepare(),
                self._download("Take the plan and earlier outputs", _value(f"{job}.takes")),
                self._rock('ci run "$ROCK_JOB"', {"ROCK_JOB": own, **self._secrets()}),
                *([] if selector else [self._upload(OUTPUTS + own, job_artifacts.OUT)]),
                {
                    "if": "${{ !cancelled() }}",
                    **self._upload(_REPORTS + own, job_artifacts.REPORTS),
                },
            ],
        }
        return _planned_job(needs, f"{ids} == '[]'", definition)

    def _read_secrets(self) -> dict[str, str]:
        return {name: _value(f"secrets.{each}") for name, each in self._ci.read_secrets.items()}

    def _secrets(self) -> dict[str, str]:
        read, push = self._ci.read_secrets, self._ci.push_secrets
        values = {name: f"secrets.{secret}" for name, secret in read.items()}
        for name, secret in push.items():
            otherwise = values.get(name, "''")
            values[name] = (
                f"needs.plan.outputs.trusted == 'true' && secrets.{secret} || {otherwise}"
            )
        return {name: _value(each) for name, each in values.items()}

    def _result(self) -> Yaml:
        results = ["plan=${{ needs.plan.result }},false"]
        for name, job in self._jobs.items():
            results.append(f"{name}={_value(f'needs.{name}.result')},{_value(job.idle)}")
        step = {"name": "Require every planned job to have passed", "run": _CHECK_RESULTS}
        return {
            # A manual run may do less, and must not stand in for a pull request's.
            "name": _value("github.event_name == 'workflow_dispatch' && 'manual' || 'result'"),
            "needs": ["plan", *self._jobs],
            # A required job that is skipped counts as a pass.
            "if": "${{ always() }}",
            "runs-on": self._cpu(),
            "timeout-minutes": 5,
            "steps": [step | {"env": {"RESULTS": "\n".join([*results, ""])}}],
        }

    def _record(self) -> Yaml:
        """Sums up the runner time of any run, and saves the history after a landed one passes."""
        recorded = "needs.plan.outputs.recorded == 'true'"
        wanted = (
            f"needs.plan.result == 'success' && ({recorded} || needs.plan.outputs.jobs != '{{}}')"
        )
        return {
            "needs": ["plan", "result"],
            "if": _value(f"!cancelled() && {wanted}"),
            # A job can restore a cache only with the compression tool that saved it.
            **self._as_planner(),
            "permissions": {"contents": "read"},
            "steps": [
                *self._prepare(),
                self._history("restore", **{"restore-keys": "rock-history-"}),
                self._download("Take the plan", f"{OUTPUTS}{{{job_artifacts.PLAN},select-*}}"),
                self._download("Take the reports", f"{_REPORTS}*", job_artifacts.REPORTS),
                self._rock("ci record", {}),
                {
                    "if": _value(f"needs.result.result == 'success' && {recorded}"),
                    **self._history("save"),
                },
            ],
        }

    def _prepare(self, planning: bool = False) -> list[Yaml]:
        # The planner may have to fetch the base.
        checkout: Yaml = {"fetch-depth": 2} if planning else {"persist-credentials": False}
        checkout |= {"submodules": "recursive"} if self._ci.submodules else {}
        setup = _text("\n".join([*self._ci.setup, ""]))
        package = _text(self._ci.package) if self._ci.package else "${{ vars.ROCK_PACKAGE }}"
        return [
            {"uses": _CHECKOUT, "with": checkout},
            *([{"name": "Set up", **self._script(setup, {})}] if setup else []),
            {"name": "Install rock", **self._script(_INSTALL, {"ROCK_PACKAGE": package})},
        ]

    def _rock(self, arguments: str, variables: Mapping[str, str]) -> Yaml:
        if self._location.file:
            arguments += ' --topology "$ROCK_TOPOLOGY"'
            variables = {**variables, "ROCK_TOPOLOGY": _text(self._location.file)}
        return self._script(f"rock {arguments}", variables)

    def _script(self, script: str, variables: Mapping[str, str]) -> Yaml:
        folder = _text(self._location.folder) if self._location.folder != "." else ""
        step = {"run": script, "working-directory": folder}
        step_variables = {name: value for name, value in variables.items() if value}
        return {key: value for key, value in (step | {"env": step_variables}).items() if value}

    def _path(self, path: str) -> str:
        return _text(self._location.path(path))

    def _history(self, action: str, **more: str) -> Yaml:
        key = "rock-history-${{ github.run_id }}-${{ github.run_attempt }}"
        return {
            "uses": _CACHE.format(action),
            "with": {"path": self._path(job_artifacts.HISTORY), "key": key, **more},
        }

    def _download(self, title: str, pattern: str, path: str = job_artifacts.OUT) -> Yaml:
        given = {"pattern": pattern, "merge-multiple": True, "path": self._path(path)}
        return {"name": title, "uses": _DOWNLOAD, "with": given}

    def _upload(self, name: str, path: str) -> Yaml:
        # A job that is run again must replace what its first attempt left.
        given = {"overwrite": True, "include-hidden-files": True, "if-no-files-found": "ignore"}
        return {"uses": _UPLOAD, "with": {"name": name, "path": self._path(path), **given}}


def _value(expression: str) -> str:
    return f"${{{{ {expression} }}}}"


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _text(text: str) -> str:
    """GitHub evaluates `${{` wherever it stands, however it is quoted."""
    return text.replace("${{", _value("'${{'"))


def _branch_filter(pattern: str) -> str:
    """A filter that matches every branch which the pattern matches as `fnmatch` reads it.

    To GitHub, `*` stops at a slash, `?` and `+` repeat the character before them, and a set has
    only letters and digits. It has nothing for "any one character", so `**` stands in.
    """

    def translate(piece: re.Match[str]) -> str:
        return "**" if piece["wild"] else piece["set"] or f"\\{piece[0]}"

    pieces = r"(?P<set>\[(?:\w-\w|[^\W_])+\])|(?P<wild>(?:[*?]|\[(?:!.|[^!])[^\]]*\])+)|[+!\[\]\\]"
    return re.sub(pieces, translate, pattern, flags=re.ASCII)
