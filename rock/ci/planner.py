"""From an event to a plan: compare, apply the policy and labels, ask the cache, cut into jobs."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import msgspec

from rock.ci import history, job_artifacts, runners
from rock.ci.events import Event, profiles_for
from rock.ci.history import History, Times
from rock.ci.jobs import Jobs, Terms
from rock.ci.known import Cached, Earlier, Known
from rock.ci.labels import Labels, read_labels
from rock.ci.pending import Agenda
from rock.ci.plan import MATRIX_LIMIT, Comparison, Job, Plan, Skip
from rock.ci.reach import Comparer, Reach
from rock.ci.requested import Offer, Wishes, choices_for, share_labels, wishes_for
from rock.ci.runner_match import Placer
from rock.ci.workflow import PLANNER_IMAGE
from rock.options.request import Request
from tasks.cache import run_manifest
from tasks.cache.run_manifest import Outputs
from tasks.cache.store import Store
from tasks.statcache.cache import StatCache
from tasks.steps.events import Event as Happening
from tasks.steps.events import Note
from tasks.test.timings import write_timings
from tasks.vcs.impact import topology_at
from tasks.workspace.history import Measures
from tasks.workspace.paths import WorkspacePaths
from topology.errors import RockError
from topology.graph.options import BuildOptions
from topology.graph.units import Selection
from topology.model.artifacts import Profile
from topology.model.ci import Ci

LINUX = "linux"


@dataclass(frozen=True)
class Part:
    """One profile's part of a plan, with what its jobs will need besides."""

    reach: Reach
    selection: Selection
    known: Known
    times: Times


class Planner:
    def __init__(self, request: Request, event: Event, remote: str | None) -> None:
        self._request = request
        self._remote = remote
        self.event = event
        self.topology = topology_at(request.file, event.head) if event.head else request.topology
        self.parts: list[Part] = []
        self._runners = runners.Runners(self.topology, os.environ.get(runners.VARIABLE, ""))
        self._comparer = Comparer(request.file, self.topology, event, tuple(self._runners.gpu))
        self._layout = WorkspacePaths(self.topology.root)
        self._comparisons: list[Comparison] = []
        self._jobs: list[Job] = []
        self._skipped: list[Skip] = []
        self._warnings: list[str] = []
        self._notes: list[str] = []
        self._history = history.load(
            self.topology.root / job_artifacts.HISTORY, History, self._warnings
        )
        if (self.topology.root / job_artifacts.FOLDER).is_dir():
            self._layout.create()  # So that what CI has put there is not taken for a source.

    @property
    def _ci(self) -> Ci:
        return self.topology.document.ci

    @cached_property
    def _earlier(self) -> Outputs | None:
        paths = self.event.earlier
        return Outputs.read(job_artifacts.manifests_in(paths)) if paths else None

    def plan(self) -> Plan:
        labels = read_labels(self.topology, self.event.labels)
        self._warnings += labels.warnings
        names = self._profiles()
        if not names:
            self._notes.append(f"no profile names the event {self.event.kind} in its ci.events")
        offers = [offer for name in names for offer in self._offers(name)]
        for platform in dict.fromkeys(offer.choices.platform for offer in offers):
            some = [offer for offer in offers if offer.choices.platform == platform]
            for offer, asked in zip(some, share_labels(some, labels), strict=True):
                self._add(offer, labels, asked, len(some))
        self._skipped += self._in_no_profile()
        if len([job for job in self._jobs if job.kind == "test"]) > MATRIX_LIMIT:
            raise RockError(f"the plan needs more than {MATRIX_LIMIT} kinds of runner")
        return Plan(
            event=self.event.kind,
            branch=self.event.branch,
            trusted=self.event.is_trusted(self._ci),
            gpu_runners=tuple(self._runners.gpu),
            profiles=tuple(self._comparisons),
            jobs=tuple(sorted(self._jobs, key=lambda job: (job.kind, job.wave))),
            skipped=tuple(self._skipped),
            warnings=tuple(dict.fromkeys(self._warnings)),
            notes=tuple(dict.fromkeys(self._notes)),
        )

    def save(self, plan: Plan) -> None:
        """Jobs take results and timings from here, so one that is run again gets the same."""
        root = self.topology.root
        self._layout.create()
        job_artifacts.begin(root, plan)
        for number, part in enumerate(self.parts, 1):
            file = root / job_artifacts.manifest(job_artifacts.OUT, job_artifacts.PLAN, number)
            run_manifest.write(file, part.selection, part.known.results)
            write_timings(root / job_artifacts.timings(job_artifacts.OUT, number), part.times.cases)
        trees = job_artifacts.trees_in(*self.event.earlier)
        used = {result.tree for part in self.parts for result in part.known.results.values()}
        job_artifacts.hand_on(
            root, job_artifacts.PLAN, {each: trees[each] for each in used & trees.keys()}
        )

    def _in_no_profile(self) -> Iterator[Skip]:
        planned = {node.name for part in self.parts for node in part.selection.tables}
        for part in self.parts[:1]:
            profile, impact = part.selection.choices.profile_name, part.reach.impact
            for name in (each for each in (impact.test if impact else ()) if each not in planned):
                why = "it is in no profile of this event"
                yield Skip(kind="build", profile=profile, artifact=name, reason=why, unproven=True)

    def _profiles(self) -> list[str]:
        if named := self._request.profile or self.event.profile:
            return [named]
        return self._earlier.profiles if self._earlier else profiles_for(self.topology, self.event)

    def _offers(self, name: str) -> Iterator[Offer]:
        request = replace(self._request, profile=name)
        own = choices_for(request, self._runners, LINUX, self.topology)
        for platform in (request.platform,) if request.platform else own.profile.ci.platforms:
            choices = choices_for(request, self._runners, platform, self.topology)
            yield Offer(self.topology, choices)

    def _add(self, offer: Offer, labels: Labels, asked: Labels, profiles: int) -> None:
        choices, policy = offer.choices, offer.policy
        reach = self._reach(choices)
        if earlier := self._earlier_of(choices):
            # Labels may have added some.
            asked.targets["the earlier run"] = tuple(earlier.targets)
        wishes = wishes_for(offer, reach, labels, asked)
        if choices.platform != LINUX:
            for name in wishes.tests:
                why = f"rock builds on Linux only, and not on {choices.platform}"
                wishes.skip("build" if name in wishes.builds else "test", name, why, unproven=True)
            self._skipped += (each for each in wishes.skipped if each.target is None)
            return
        times = self._times(choices.profile_name)
        placer = Placer(self.topology, wishes.selection, self._runners, offer.opt_in_targets)
        with self._known(offer, wishes.selection) as known:
            agenda = Agenda(placer, wishes, known, times)
        self.parts.append(Part(reach, wishes.selection, known, times))
        pushes = self._remote and self.event.is_trusted(self._ci)
        variants = (word for each in self._request.variants for word in ("--variant", each))
        terms = Terms(
            number=len(self.parts),
            policy=policy,
            builder=self._runners.builder(policy),
            times=times,
            suffix=choices.profile_name if profiles > 1 else "",
            most=max(1, MATRIX_LIMIT // profiles),
            flags=(*variants, *(["--push"] if pushes else [])),
            rerun=bool(self._earlier),
        )
        jobs = Jobs(self.topology, agenda, terms, {job.id for job in self._jobs})
        self._jobs += jobs.jobs
        self._warnings += jobs.warnings
        self._conclude(reach, wishes, agenda, labels)

    def _reach(self, choices: BuildOptions) -> Reach:
        if self._earlier:
            return Reach("the tests of an earlier run are asked for", unknown=True)
        name = choices.profile_name
        request = replace(self._request, profile=name)
        proof = self._history.passed.get(self.event.branch or "", {}).get(name)
        choose = partial(choices_for, request, self._runners, choices.platform)
        reach = self._comparer.reach(choose, proof)
        if choices.profile.ci.scope == "everything" and not reach.everything:
            return replace(reach, everything=f"the profile {name} runs everything")
        return reach

    def _earlier_of(self, choices: BuildOptions) -> Outputs | None:
        if not self._earlier:
            return None
        found = self._earlier.manifests.items()
        if own := {file: each for file, each in found if each.profile == choices.profile_name}:
            return Outputs(own)
        hint = f"choose from {', '.join(self._earlier.profiles)}"
        raise RockError(f"the earlier run built nothing of profile {choices.profile_name}", hint)

    def _conclude(self, reach: Reach, wishes: Wishes, agenda: Agenda, labels: Labels) -> None:
        selection, impact, event = wishes.selection, reach.impact, self.event
        built = {(unit.name, each) for unit in agenda.builds for each in (unit.target, None)}
        self._skipped += (
            each
            for each in wishes.skipped
            if each.kind == "test" or (each.artifact, each.target) not in built
        )
        self._notes += selection.notes if agenda.builds else ()
        self._notes += impact.notes[impact.everything :] if impact else ()
        if bare := [unit.name for unit in agenda.builds if not selection.table(unit).has_recipe]:
            self._warnings.append(
                f"rock cannot run the jobs of artifacts without a source, such as {bare[0]}"
            )
        narrowed = self._request.targets or self._request.variants or labels.skip or labels.tests
        from_history = not event.base and event.files is None
        self._comparisons.append(
            Comparison(
                profile=selection.choices.profile_name,
                base=impact.base if impact else None,
                head=self._comparer.head,
                everything=bool(reach.everything or labels.everything),
                reason=reach.everything
                or ("a label asks for it" if labels.everything else "what the change reaches"),
                proves=event.kind == "push"
                and event.is_recorded(self._ci)
                and from_history
                and not narrowed,
            )
        )

    def _times(self, profile: str) -> Times:
        """What this workspace has measured fills the gaps in CI's history."""
        recorded = self._history.times.get(profile, Times())
        measured = Measures(self._layout).seconds(clean=True).items()
        own = {str(step.unit): time for step, time in measured if step.kind == "build"}
        return msgspec.structs.replace(recorded, steps=own | recorded.steps)

    @contextmanager
    def _known(self, offer: Offer, selection: Selection) -> Iterator[Known]:
        if earlier := self._earlier_of(offer.choices):
            yield Earlier(earlier)
        elif not self._remote:
            yield Known()
        elif why := self._why_no_keys(offer.choices.profile):
            name = offer.choices.profile_name
            self._notes.append(f"the jobs of {name} will ask the cache themselves, since {why}")
            yield Known()
        else:
            self._layout.create()
            stat_cache = StatCache(self._layout.root / "observed")
            with tempfile.TemporaryDirectory() as empty:
                store = Store(Path(empty), self._remote, emit=self._hear)
                yield Cached(self.topology, selection, store, stat_cache)

    def _why_no_keys(self, profile: Profile) -> str | None:
        """A key holds the toolchain, so only a machine like the builders can work one out."""
        if sys.platform != LINUX:
            return "this machine does not run Linux"
        if not self._comparer.is_checked_out:
            return "the change is not what is checked out"
        if (profile.image or "") != os.environ.get(PLANNER_IMAGE, ""):
            return "the planner does not run in their image"
        if not profile.image and self._runners.builder(profile.ci) != self._runners.cpu:
            return "they build on another runner than the planner's"
        return None

    def _hear(self, happening: Happening) -> None:
        if isinstance(happening, Note):
            (self._warnings if happening.warning else self._notes).append(happening.text)
