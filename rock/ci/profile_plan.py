"""One profile's pending work, with the settings that its jobs share."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from rock.ci import job_artifacts
from rock.ci.cache_lookup import KnownResults
from rock.ci.change_scope import ChangeScope
from rock.ci.history import Times
from rock.ci.jobs import repeated
from rock.ci.pending import WorkList
from rock.ci.runners import Machine
from topology.graph.units import Node, Selection, walk
from topology.model.artifacts import Profile
from topology.model.fields import Strings


@dataclass(frozen=True, eq=False)
class ProfilePlan:
    number: int
    """The profile's position in the plan, from 1."""
    change: ChangeScope
    pending: WorkList
    known: KnownResults
    times: Times
    builder: Machine
    suffix: str
    """For the names of its jobs."""
    push: bool

    @property
    def selection(self) -> Selection:
        return self.pending.selection

    @property
    def name(self) -> str:
        return self.selection.choices.profile_name

    @property
    def profile(self) -> Profile:
        return self.selection.choices.profile

    @property
    def manifest(self) -> str:
        """The manifest of the results that the planner found in the cache, as jobs see it."""
        return job_artifacts.manifest(job_artifacts.IN, job_artifacts.PLAN, self.number)

    def flags(self, variants: Iterable[Node] = ()) -> Strings:
        """The flags of every command. `variants` override the profile's and the user's."""
        chosen = self._user_variants | dict(variants)
        words = repeated("--variant", map("=".join, chosen.items()))
        return ("--profile", self.name, *words, *(["--push"] if self.push else []), "--keep-going")

    def baselines(self, needs: Strings) -> Strings:
        folders = (f"{job_artifacts.IN}/{job}/{job_artifacts.MANIFESTS}" for job in needs)
        return repeated("--baseline", (self.manifest, *folders))

    @cached_property
    def _user_variants(self) -> dict[str, str]:
        return dict(sorted(self.selection.choices.variants.items() - self.profile.variants.items()))

    def common_nodes(self, other: "ProfilePlan") -> set[Node]:
        """The nodes that both profiles build alike, as they do all of those nodes' dependencies."""
        if (self.profile.image, self.builder) != (other.profile.image, other.builder):
            return set()

        def facts(selection: Selection, node: Node) -> object:
            edges = selection.edges
            # As text, since Python treats `true` and `1` as equal and a build does not.
            return repr(selection.tables.get(node)), edges.build.get(node), edges.runtime.get(node)

        own = self.selection
        different = (n for n in own.tables if facts(own, n) != facts(other.selection, n))
        return own.tables.keys() - walk(different, own.edges.dependents.__getitem__)
