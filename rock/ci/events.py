"""CI events, from flags, GitHub Actions or GitLab CI, and the profiles that each event runs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import get_args

import msgspec

from rock.ci.job_artifacts import EARLIER
from tasks.statcache.git import repository_of
from tasks.vcs.commits import commit_of, main_branch
from topology.errors import RockError
from topology.model.artifacts import DEFAULT, Profile, Topology
from topology.model.ci import Ci, ProfileCi, Trigger
from topology.model.fields import Strings

CHANGES: tuple[Trigger, ...] = ("pull_request", "merge_queue", "push")
"""The events that have a base commit to compare with."""
GITHUB_NAMES: dict[Trigger, str] = {
    "pull_request": "pull_request",
    "merge_queue": "merge_group",
    "push": "push",
    "schedule": "schedule",
    "manual": "workflow_dispatch",
}
GITLAB_CONDITIONS: dict[Trigger, str] = {
    "pull_request": '$CI_PIPELINE_SOURCE == "merge_request_event" && '
    '$CI_MERGE_REQUEST_EVENT_TYPE != "merge_train"',
    "merge_queue": '$CI_MERGE_REQUEST_EVENT_TYPE == "merge_train"',
    "push": '$CI_PIPELINE_SOURCE == "push"',
    "schedule": '$CI_PIPELINE_SOURCE == "schedule"',
    "manual": "$CI_PIPELINE_SOURCE =~ /^(?:web|api|trigger|pipeline)$/",
}
"""The rule that selects each event. `from_gitlab` tells them apart in the same way."""


@dataclass(frozen=True)
class Event:
    kind: Trigger = "pull_request"
    branch: str | None = None
    """The branch that it happens on, or that a queue merges into."""
    base: str | None = None
    head: str | None = None
    files: Strings | None = None
    labels: Strings = ()
    cron: str | None = None
    profile: str | None = None
    """The profile that a manual run asks for."""
    earlier: tuple[Path, ...] = ()
    """The manifests of an earlier run, if it only tests what that one built."""
    target: str | None = None
    """The branch that the change will land on. `base` counts only as far as it is in there."""
    edited_labels: Strings | None = None
    """The labels that were added or removed, if an edit of a pull request started the run."""
    default_branch: str = "main"

    def is_trusted(self, ci: Ci) -> bool:
        return self.kind in ci.trusted and self._is_landed(ci)

    def is_recorded(self, ci: Ci) -> bool:
        """True if the run updates the history. GitHub hides a merge queue's cache from others."""
        return self.kind != "merge_queue" and self._is_landed(ci)

    def _is_landed(self, ci: Ci) -> bool:
        listed = any(
            fnmatchcase(self.branch or "", each) for each in ci.branches or (self.default_branch,)
        )
        return listed and bool(self.branch) and self.kind != "pull_request" and not self.earlier


def policies(topology: Topology) -> dict[str, ProfileCi]:
    """The profiles that CI uses. Where none names an event, the default one takes them all."""
    profiles = topology.document.profiles
    if named := {name: each.ci for name, each in profiles.items() if each.ci.events}:
        return named
    own = profiles.get(DEFAULT, Profile()).ci
    return {DEFAULT: msgspec.structs.replace(own, events=get_args(Trigger))}


def profiles_for(topology: Topology, event: Event) -> list[str]:
    known = policies(topology)
    names = [name for name, each in known.items() if event.kind in each.events]
    if event.cron:
        return [name for name in names if known[name].schedule == event.cron] or names
    if event.kind == "manual" and not names:
        return profiles_for(topology, Event("schedule")) or list(known)
    return names


class _Label(msgspec.Struct):
    name: str


class _Commit(msgspec.Struct):
    sha: str
    ref: str | None = None


class _PullRequest(msgspec.Struct):
    base: _Commit
    head: _Commit | None = None
    labels: list[_Label] = []


class _MergeGroup(msgspec.Struct):
    base_sha: str
    base_ref: str


class _Repository(msgspec.Struct):
    default_branch: str | None = None


class _Payload(msgspec.Struct):
    action: str | None = None
    label: _Label | None = None
    repository: _Repository | None = None
    pull_request: _PullRequest | None = None
    merge_group: _MergeGroup | None = None
    schedule: str | None = None
    inputs: dict[str, object] | None = None


def default_branch(environment: Mapping[str, str], workspace: Path) -> str:
    """As the CI system names it, since its checkouts do not say."""
    name = environment.get("CI_DEFAULT_BRANCH")
    with suppress(RockError):
        repository = _payload(environment).repository
        name = name or (repository.default_branch if repository else None)
    if environment.get("GITHUB_EVENT_NAME") == "schedule":
        name = name or _branch(environment.get("GITHUB_REF", ""))
    return name or main_branch(repository_of(workspace))


def _payload(environment: Mapping[str, str]) -> _Payload:
    try:
        file = Path(environment.get("GITHUB_EVENT_PATH", ""))
        return msgspec.json.decode(file.read_bytes(), type=_Payload)
    except (OSError, msgspec.DecodeError, RecursionError) as error:
        message = f"the event in GITHUB_EVENT_PATH cannot be read: {error}"
        raise RockError(message, "describe it with --event and --base") from None


def from_github(environment: Mapping[str, str], workspace: Path) -> Event:
    name = environment.get("GITHUB_EVENT_NAME", "")
    kind = next((kind for kind, theirs in GITHUB_NAMES.items() if theirs == name), None)
    if kind is None:
        raise RockError(f'rock has no plan for the event "{name}"', "name one with --event")
    payload, ref = _payload(environment), environment.get("GITHUB_REF", "")
    if kind == "pull_request" and (pull := payload.pull_request):
        # The run builds a merge into the base's tip, and the payload's base may be older.
        merged = pull.head and commit_of(workspace, "HEAD^2") == pull.head.sha
        edited = payload.action in ("edited", "labeled", "unlabeled")
        edited = edited and environment.get("GITHUB_RUN_ATTEMPT", "1") == "1"
        return Event(
            kind,
            base="HEAD^1" if merged else pull.base.sha,
            head="HEAD",
            labels=tuple(each.name for each in pull.labels),
            target=pull.base.ref,
            edited_labels=((payload.label.name,) if payload.label else ()) if edited else None,
        )
    if kind == "merge_queue" and (group := payload.merge_group):
        branch = _branch(group.base_ref)
        return Event(kind, branch, group.base_sha, "HEAD", target=branch)
    if kind in ("pull_request", "merge_queue"):
        hint = "describe it with --event and --base"
        raise RockError(f"the event in GITHUB_EVENT_PATH is not a {name}", hint)
    inputs = {key: str(value or "").strip() for key, value in (payload.inputs or {}).items()}
    return Event(
        kind,
        _branch(ref),
        head="HEAD",
        labels=_split(inputs.get("labels", "")),
        cron=payload.schedule,
        profile=inputs.get("profile") or None,
        earlier=(workspace / EARLIER,) if inputs.get("run") else (),
    )


def from_gitlab(environment: Mapping[str, str]) -> Event:
    """A scheduled or manual pipeline may set the variables `ROCK_PROFILE` and `ROCK_LABELS`."""
    get = environment.get
    if not (source := get("CI_PIPELINE_SOURCE")):
        raise RockError("the variable CI_PIPELINE_SOURCE is not set", "name an event with --event")
    if source == "merge_request_event":
        # The first is set if the pipeline builds a merge, and is then the commit merged into.
        base = get("CI_MERGE_REQUEST_TARGET_BRANCH_SHA") or get("CI_MERGE_REQUEST_DIFF_BASE_SHA")
        target = get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME")
        if get("CI_MERGE_REQUEST_EVENT_TYPE") == "merge_train":
            return Event("merge_queue", target, base, "HEAD", target=target)
        labels = _split(get("CI_MERGE_REQUEST_LABELS", ""))
        return Event("pull_request", None, base, "HEAD", labels=labels, target=target)
    if source == "push":
        return Event("push", get("CI_COMMIT_BRANCH"), head="HEAD")
    return Event(
        "schedule" if source == "schedule" else "manual",
        get("CI_COMMIT_BRANCH"),
        head="HEAD",
        labels=_split(get("ROCK_LABELS", "")),
        profile=get("ROCK_PROFILE") or None,
    )


def _split(labels: str) -> Strings:
    return tuple(filter(None, map(str.strip, labels.split(","))))


def _branch(ref: str) -> str | None:
    return ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None
