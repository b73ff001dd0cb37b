"""Generates the GitHub Actions workflow. It names no artifact: the plan fills its matrices.

Whatever an event or a plan supplies reaches a script only through a variable.
"""

import json
import posixpath
from collections.abc import Mapping
from typing import Any

import yaml

from rock.ci import job_artifacts, runners
from rock.ci.events import GITHUB_NAMES, Event, policies, profiles_for
from topology.model.artifacts import Profile, Topology
from topology.model.ci import labels_of

FILE = ".github/workflows/rock.yml"
PLANNER_IMAGE = "ROCK_PLANNER_IMAGE"
OUTPUTS = "rock-out-"
"""The name prefix of the workflow artifacts that pass between jobs."""
_REPORTS = "rock-report-"
_HEADER = "# Written by `rock ci workflow`. Edit the topology and run that again.\n"
_CHECKOUT = "actions/checkout@v6"
_UPLOAD = "actions/upload-artifact@v7"
_DOWNLOAD = "actions/download-artifact@v8"
_CACHE = "actions/cache/{}@v5"
_JOB = "fromJSON(needs.plan.outputs.jobs)[matrix.job]"

# Only rock goes on PATH: the Python and CMake beside it are not the project's.
_INSTALL = """\
: "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
python3 -m venv "$RUNNER_TEMP/rock"
"$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
mkdir -p "$RUNNER_TEMP/rock-bin"
ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
"""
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

Yaml = dict[str, Any]


def matrices(topology: Topology) -> list[str]:
    """The workflow's jobs that the plan fills, in their order."""
    return [*(f"build-{n + 1}" for n in range(topology.document.ci.waves)), "test"]


def workflow(topology: Topology, folder: str, file: str | None) -> str:
    """`folder` is the workspace within the repository, and `file` a topology of unusual name."""
    document = _Writer(topology, folder, file).document()
    return _HEADER + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1000)


class _Writer:
    def __init__(self, topology: Topology, folder: str, file: str | None) -> None:
        self._topology = topology
        self._ci = topology.document.ci
        self._folder = folder
        self._file = file
        self._matrices = matrices(topology)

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
                **{name: self._matrix(name) for name in self._matrices},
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
            # There a single star stops at a slash.
            "push": {"branches": [_any_depth(each) for each in self._ci.branches]},
            "schedule": [{"cron": each} for each in crons],
            "manual": {
                "inputs": {k: {"description": v, "type": "string"} for k, v in inputs.items()}
            },
        }
        used = {"manual", *(event for each in known for event in each.events)}
        return {theirs: triggers[kind] for kind, theirs in GITHUB_NAMES.items() if kind in used}

    def _planner_image(self) -> str:
        """The image of the event's first profile, so that the planner can compute its keys."""
        images = {}
        for kind, theirs in GITHUB_NAMES.items():
            for name in profiles_for(self._topology, Event(kind))[:1]:
                images[theirs] = self._topology.document.profiles.get(name, Profile()).image or ""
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
        outputs = ("jobs", "trusted", "recorded", *self._matrices)
        earlier = self._download(
            "Take the earlier run's outputs", f"{OUTPUTS}*", job_artifacts.EARLIER
        )
        earlier["with"] |= {"run-id": "${{ inputs.run }}", "github-token": "${{ github.token }}"}
        secrets = {k: _value(f"secrets.{v}") for k, v in self._ci.read_secrets.items()}
        plan = self._rock("ci plan --save", secrets | {PLANNER_IMAGE: self._planner_image()})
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

    def _matrix(self, name: str) -> Yaml:
        before = self._matrices[: self._matrices.index(name)]
        # Without a status function, a wave with nothing to do would take all later ones with it.
        conditions = [
            "!cancelled()",
            "needs.plan.result == 'success'",
            f"needs.plan.outputs.{name} != '[]'",
            *(f"!contains(needs.*.result, '{each}')" for each in ("failure", "cancelled")),
        ]
        variables = {"ROCK_JOB": "${{ matrix.job }}", **self._secrets()}
        return {
            "needs": ["plan", *before],
            "if": _value(" && ".join(conditions)),
            "strategy": {
                "fail-fast": False,
                "matrix": {"job": _value(f"fromJSON(needs.plan.outputs.{name})")},
            },
            "runs-on": _value(f"{_JOB}.runner"),
            "container": {"image": _value(f"{_JOB}.image"), "options": _value(f"{_JOB}.options")},
            "timeout-minutes": _value(f"{_JOB}.timeout"),
            "permissions": {"contents": "read"},
            "steps": [
                *self._prepare(),
                self._download("Take the plan and earlier outputs", _value(f"{_JOB}.takes")),
                self._rock('ci run "$ROCK_JOB"', variables),
                *(
                    [self._upload(OUTPUTS + "${{ matrix.job }}", job_artifacts.OUT)]
                    if name != "test"
                    else []
                ),
                {
                    "if": "${{ !cancelled() }}",
                    **self._upload(_REPORTS + "${{ matrix.job }}", job_artifacts.REPORTS),
                },
            ],
        }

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
        for name in self._matrices:
            idle = _value(f"needs.plan.outputs.{name} == '[]'")
            results.append(f"{name}={_value(f'needs.{name}.result')},{idle}")
        step = {"name": "Require every planned job to have passed", "run": _CHECK_RESULTS}
        return {
            # A manual run may do less, and must not stand in for a pull request's.
            "name": _value("github.event_name == 'workflow_dispatch' && 'manual' || 'result'"),
            "needs": ["plan", *self._matrices],
            # A required job that is skipped counts as a pass.
            "if": "${{ always() }}",
            "runs-on": self._cpu(),
            "timeout-minutes": 5,
            "steps": [step | {"env": {"RESULTS": "\n".join([*results, ""])}}],
        }

    def _record(self) -> Yaml:
        passed = "needs.result.result == 'success' && needs.plan.outputs.recorded == 'true'"
        return {
            "needs": ["plan", "result"],
            "if": _value(f"!cancelled() && {passed}"),
            # A job can restore a cache only with the compression tool that saved it.
            **self._as_planner(),
            "permissions": {"contents": "read"},
            "steps": [
                *self._prepare(),
                self._history("restore", **{"restore-keys": "rock-history-"}),
                self._download("Take the plan", OUTPUTS + job_artifacts.PLAN),
                self._download("Take the reports", f"{_REPORTS}*", job_artifacts.REPORTS),
                self._rock("ci record", {}),
                self._history("save"),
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
        if self._file:
            arguments += ' --topology "$ROCK_TOPOLOGY"'
            variables = {**variables, "ROCK_TOPOLOGY": _text(self._file)}
        return self._script(f"rock {arguments}", variables)

    def _script(self, script: str, variables: Mapping[str, str]) -> Yaml:
        folder = _text(self._folder) if self._folder != "." else ""
        step = {"run": script, "working-directory": folder}
        step_variables = {name: value for name, value in variables.items() if value}
        return {key: value for key, value in (step | {"env": step_variables}).items() if value}

    def _path(self, path: str) -> str:
        return _text(posixpath.normpath(posixpath.join(self._folder, path)))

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


def _any_depth(branch: str) -> str:
    return branch.replace("**", "*").replace("*", "**")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)
