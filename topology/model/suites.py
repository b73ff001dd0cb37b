"""The table of a test suite."""

from typing import Annotated, Any, Literal, NamedTuple

from topology.model.fields import Duration, Strings, Table, doc, shaped
from topology.model.plugins import RUNNERS

Tier = Literal["quick", "standard", "full"]
Variable = Annotated[str, shaped("^[A-Za-z_][A-Za-z0-9_]*$", "the name of a variable")]
RunnerName = Annotated[str, RUNNERS]
Reason = Annotated[str, shaped(r"\S", "a few words on why")]

INSTALL = "install"
"""The implicit suite of every artifact: the checks of its installed tree."""


class RunnerKeys(NamedTuple):
    keys: Strings
    """The keys of a suite that this runner reads, beyond those that all runners share."""
    required: str = ""


_COMMON = ("args", "shards", "directory", "tree", "case_timeout")
OWN_RUNNER_KEYS = {
    "ctest": RunnerKeys(_COMMON),
    "gtest": RunnerKeys((*_COMMON, "programs"), required="programs"),
    "pytest": RunnerKeys((*_COMMON, "python")),
    "command": RunnerKeys(("command", "report", "directory", "tree"), required="command"),
    "install": RunnerKeys(("programs", "case_timeout", "allowed_libraries", "forbidden_libraries")),
}


def runner_keys(name: str) -> RunnerKeys:
    if name in OWN_RUNNER_KEYS:
        return OWN_RUNNER_KEYS[name]
    takes_programs = RUNNERS.load(name).takes_programs
    return RunnerKeys((*_COMMON, "programs"), "programs") if takes_programs else RunnerKeys(_COMMON)


class Requires(Table, frozen=True):
    """The hardware that a suite needs."""

    gpu: Annotated[
        Strings, doc('The GPU targets, families or globs that can run it. `"*"` is any GPU.')
    ] = ()
    count: Annotated[int, doc("How many such GPUs one shard needs at once.", ge=1, le=1024)] = 1


class Condition(Table, frozen=True):
    """The platforms and targets that a rule applies to, and its reason."""

    reason: Annotated[Reason, doc("Why. It is printed whenever the rule applies.")]
    platforms: Annotated[Strings, doc("The platforms where it applies. Default: all.")] = ()
    targets: Annotated[
        Strings, doc("The GPU targets, families or globs where it applies. Default: all.")
    ] = ()


class CaseRule(Condition, frozen=True):
    """Cases that are expected to fail."""

    cases: Annotated[
        Strings, doc("Names of cases, with `*` and `?` as wildcards. Default: the entire suite.")
    ] = ()


class Exclusion(CaseRule, frozen=True):
    """Cases that are not run."""

    below_tier: Annotated[
        Literal["standard", "full"] | None,
        doc("Leave them out of lower tiers only. Default: out of every tier."),
    ] = None


class Suite(Table, frozen=True):
    """Tests of one artifact. Variables such as `${ROCK_PREFIX}` are expanded in values."""

    runner: Annotated[
        RunnerName | None,
        doc("What runs the cases. Default: `command` or `gtest`, by the keys that are given."),
    ] = None
    settings: Annotated[dict[str, Any], doc("The keys of the plug-in that `runner` names.")] = {}
    command: Annotated[str | None, doc("The shell line of a `command` suite.")] = None
    report: Annotated[
        Literal["automake", "tap", "junit"] | None,
        doc("How a `command` reports its cases. Default: it is one case."),
    ] = None
    programs: Annotated[
        Strings,
        doc("Globs of its test programs; for `install`, of programs to start with `--help`."),
    ] = ()
    directory: Annotated[
        str | None, doc("Where the runner starts, relative to the tree that it runs against.")
    ] = None
    args: Annotated[Strings, doc("More arguments for ctest, pytest or each gtest program.")] = ()
    python: Annotated[
        str | None, doc("The Python that runs pytest, on the suite's `PATH`. Default: rock's own.")
    ] = None
    env: Annotated[dict[Variable, str], doc("Variables to set for the tests.")] = {}
    pass_env: Annotated[
        tuple[Variable, ...], doc("The caller's variables to pass on. Their values are in the key.")
    ] = ()
    inputs: Annotated[
        Strings, doc("Globs of workspace files that the tests read, under `$ROCK_WORKSPACE`.")
    ] = ()
    tree: Annotated[Literal["install", "build"], doc("The tree that it runs against.")] = "install"
    tier: Annotated[Tier, doc("The lowest tier that runs it.")] = "quick"
    requires: Annotated[Requires, doc("The hardware that it needs.")] = Requires()
    exclude: Annotated[tuple[Exclusion, ...], doc("What is not run, where, and why.")] = ()
    expected_failures: Annotated[tuple[CaseRule, ...], doc("What fails, where, and why.")] = ()
    shards: Annotated[
        Annotated[int, doc("A number of shards.", ge=1, le=256)] | Literal["auto"],
        doc('The number of shards. `"auto"` takes the fewest that fit `shard_budget`.'),
    ] = 1
    shard_budget: Annotated[Duration, doc('The time that an `"auto"` shard should take.')] = "15m"
    retries: Annotated[
        int, doc("How often to try a failed case again. One that then passes is flaky.", ge=0, le=9)
    ] = 0
    timeout: Annotated[Duration | None, doc("The longest that one shard may run.")] = None
    case_timeout: Annotated[Duration | None, doc("The longest that one case may run.")] = None
    observe: Annotated[
        bool,
        doc("Whether to record the files that its programs use. If not, the whole tree counts."),
    ] = True
    allowed_libraries: Annotated[
        Strings, doc("For `install`: libraries that may come from the host, such as `libdrm*`.")
    ] = ()
    forbidden_libraries: Annotated[
        Strings, doc("For `install`: libraries that nothing may load, such as `libcuda*`.")
    ] = ()

    @property
    def kind(self) -> RunnerName:
        """The suite's runner, explicit or inferred."""
        return self.runner or ("gtest" if self.programs and self.command is None else "command")
