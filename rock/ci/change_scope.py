"""What an event requires one profile to build and test, before labels and runners are applied."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from rock.ci.events import CHANGES, Event, policies
from rock.ci.history import GreenCommit
from rock.ci.workflow import FILES
from tasks.build.host_copies import HostCopies
from tasks.statcache.git import repository_of
from tasks.vcs.commits import NoBase, branch_tip, commit_of, merge_base, named_commit
from tasks.vcs.impact import Question, answer, topology_at
from tasks.vcs.trees import CommitTree, WorkingTree
from topology.affected.change import Impact
from topology.errors import RockError
from topology.graph.options import BuildOptions
from topology.model.artifacts import Topology
from topology.model.fields import Strings
from topology.wording import few


@dataclass(frozen=True)
class ChangeScope:
    everything: str | None = None
    """Why the entire profile must run, if it must."""
    impact: Impact | None = None
    unknown: bool = False
    """True if the changed files cannot be determined."""
    rerun: bool = False
    """True if suites must run even where they have a pass."""
    all_builds: str | None = None
    """Why every artifact must be built or found in the cache, although its key is the same."""

    def why_built(self, name: str) -> str | None:
        return self.why_tested(name) if name in self._built else self.everything or self.all_builds

    def why_tested(self, name: str) -> str | None:
        if self.impact and not self.impact.everything and name in self.impact.reasons:
            return "; ".join(self.impact.reasons[name].chain(name, limit=5))
        return self.everything

    def is_touched(self, name: str) -> bool:
        """Whether its own files may have changed."""
        return self.unknown or name in self._owners

    @cached_property
    def _built(self) -> set[str]:
        return set(self.impact.build if self.impact else ())

    @cached_property
    def _owners(self) -> set[str]:
        return set(self.impact.owners if self.impact else ())


@dataclass(frozen=True)
class ChangeDetector:
    file: Path
    topology: Topology
    """The topology at the event's head."""
    event: Event
    gpu_runners: Strings

    @cached_property
    def head(self) -> str | None:
        if self._top and self.event.head:
            return named_commit(self._top, self.event.head)
        return commit_of(self._top, "HEAD") if self._top else None

    @cached_property
    def is_checked_out(self) -> bool:
        """Whether the files on disk are those that the jobs will see."""
        here = commit_of(self._top, "HEAD") if self._top else None
        return self.event.files is None and self.head == here

    @cached_property
    def _top(self) -> Path | None:
        return repository_of(self.file.parent)

    def scope(
        self, choose: Callable[[Topology], BuildOptions], green: GreenCommit | None
    ) -> ChangeScope:
        event = self.event
        if event.kind not in CHANGES:
            how = "manual" if event.kind == "manual" else "scheduled"
            return ChangeScope(f"the run is {how}", rerun=True)
        if not self._top and event.files is None:
            return ChangeScope("the workspace is in no git repository", unknown=True)
        try:
            base = self._base(green)
        except NoBase as error:
            return ChangeScope(str(error), unknown=True)
        impact = answer(
            Question(self.file, lambda: self.topology, choose, base, event.head, event.files)
        )
        before = self._topology_at(impact.base) if impact.base else self.topology
        change_of_ci = self._change_of_ci(impact, before, choose)
        scope = ChangeScope(change_of_ci, impact, rerun=bool(change_of_ci))
        if impact.everything:
            why = change_of_ci or impact.notes[0].removeprefix("everything is selected because ")
            return replace(scope, everything=why, unknown=not impact.base and event.files is None)
        had = green.gpu_runners if green and base == green.commit else self.gpu_runners
        if new := [each for each in self.gpu_runners if each not in had]:
            why = f"{', '.join(new)} had no runner at the last push that passed"
            return replace(scope, everything=why, unknown=True)
        if before and (names := _new_names(before, self.topology)):
            why = f"the stack now provides {few(names)}, which no build may take from the host"
            return replace(scope, all_builds=why)
        return scope

    def _topology_at(self, commit: str) -> Topology | None:
        try:
            return topology_at(self.file, commit)
        except RockError:
            return None

    def _base(self, green: GreenCommit | None) -> str | None:
        """What precedes it has been checked, or will be on the branch that has it."""
        event, top, head = self.event, self._top, self.head
        if event.files is not None or not top:
            return event.base
        if event.kind == "push":
            if not (head and (base := event.base or (green and green.commit))):
                branch = event.branch or "the branch"
                raise NoBase(f"no earlier push to {branch} is known to have passed")
            return _ancestor(top, base, head)
        if event.kind == "merge_queue" and green and head and (event.target or not event.base):
            with suppress(NoBase):
                return _ancestor(top, green.commit, head)
        if event.target and head:
            # The entries ahead in a queue may fail, and a merge may predate a change of target.
            return merge_base(top, event.base or head, branch_tip(top, event.target))
        return event.base

    def _change_of_ci(
        self, impact: Impact, before: Topology | None, choose: Callable[[Topology], BuildOptions]
    ) -> str | None:
        """Most of CI's settings are in no key, but a change to them can break any job."""
        if changed := [name for name in FILES.values() if self._has_changed(name, impact)]:
            return f"{changed[0]} has changed"

        def settings(topology: Topology) -> object:
            choices = choose(topology)
            policy = policies(topology).get(choices.profile_name, choices.profile.ci)
            return topology.document.ci, policy, choices.targets

        with suppress(RockError):  # The base may lack the profile.
            if before and settings(before) == settings(self.topology):
                return None
        return "the topology's settings for CI have changed"

    def _has_changed(self, workflow: str, impact: Impact) -> bool:
        if self.event.files is not None:
            return any(Path(each).absolute().match(workflow) for each in self.event.files)
        if not (self._top and impact.base and impact.head):
            return False
        now = CommitTree(self._top, impact.head) if self.event.head else WorkingTree(self._top)
        file = self._top / workflow
        return CommitTree(self._top, impact.base).read(file) != now.read(file)


def _ancestor(top: Path, base: str, head: str) -> str:
    """`base`, if it is an ancestor of `head`. Their merge base may never have passed."""
    if merge_base(top, base, head) != named_commit(top, base):
        raise NoBase(f"the base, {base[:12]}, is not in this commit's history")
    return base


def _new_names(before: Topology, after: Topology) -> list[str]:
    """The packages and libraries that an artifact has begun to provide.

    A build that uses the host's copy of one now fails, and only its result shows which builds do.
    """
    old, new = HostCopies(before), HostCopies(after)
    tables = after.artifacts.items()
    names = {each for name, table in tables for each in (name, *table.aliases, *table.provides)}
    return sorted(each for each in names if old.provider(each) != new.provider(each))
