"""The `[ci]` table, and the `ci` table of a profile."""

from typing import Annotated, Literal

from topology.model.fields import Duration, Strings, Table, doc, shaped

Trigger = Literal["pull_request", "merge_queue", "push", "schedule", "manual"]
_Name = Annotated[str, shaped("^[A-Za-z_][A-Za-z0-9_]*$", "a name of letters, digits and _")]
_Labels = Annotated[str, shaped(r"\S", "a runner's label, or a list of them")] | Strings
_Cron = Annotated[
    str, shaped(r"^[\w*/,-]+( [\w*/,-]+){4}$", 'five fields of cron, such as "17 3 * * *"')
]


class GpuRunner(Table, frozen=True):
    """Machines with one kind of GPU."""

    labels: Annotated[_Labels, doc("The label that selects them, or several that must all match.")]
    gpus: Annotated[int, doc("How many GPUs each has.", ge=1, le=1024)] = 1
    container_options: Annotated[
        str, doc("Options of `docker create` that let a profile's `image` reach the GPUs.")
    ] = ""


class Ci(Table, frozen=True):
    """Settings for CI that apply to every profile."""

    runner: Annotated[_Labels, doc("The runner that plans, builds and tests without a GPU.")] = (
        "ubuntu-24.04"
    )
    gpu_runners: Annotated[
        dict[str, GpuRunner], doc("The runners of suites that need a GPU, by target or family.")
    ] = {}
    branches: Annotated[
        Strings | None,
        doc("The branches whose pushes are built. `*` is a wildcard. Default: the default branch."),
    ] = None
    trusted: Annotated[
        tuple[Literal["merge_queue", "push", "schedule", "manual"], ...],
        doc("The events that write to the remote cache, when they happen on `branches`."),
    ] = ("merge_queue", "push", "schedule")
    remote_cache: Annotated[
        str | None, doc("The jobs' remote cache, unless the variable `ROCK_REMOTE_CACHE` is set.")
    ] = None
    package: Annotated[
        str | None,
        doc("What `pip install` takes to install rock. Default: the variable `ROCK_PACKAGE`."),
    ] = None
    setup: Annotated[Strings, doc("Shell lines that each job runs before it installs rock.")] = ()
    submodules: Annotated[bool, doc("Whether jobs check out submodules.")] = True
    read_secrets: Annotated[
        dict[_Name, _Name], doc("The secret to put in each variable, to read the remote cache.")
    ] = {}
    push_secrets: Annotated[
        dict[_Name, _Name], doc("The same for trusted events, to write to it.")
    ] = {}
    waves: Annotated[
        int, doc("The most build jobs in a row, unless every artifact has a stage.", ge=1, le=32)
    ] = 4
    min_job: Annotated[Duration, doc("Shorter work is merged into another job.")] = "10m"


class ProfileCi(Table, frozen=True):
    """When CI uses a profile."""

    events: Annotated[tuple[Trigger, ...], doc("The events that run it.")] = ()
    scope: Annotated[
        Literal["affected", "everything"],
        doc("What a pull request, merge queue or push runs. Other events run everything."),
    ] = "affected"
    schedule: Annotated[_Cron, doc("When the `schedule` event runs it, in UTC.")] = "17 3 * * *"
    platforms: Annotated[Strings, doc("The platforms to plan for.")] = ("linux",)
    opt_in_targets: Annotated[
        Strings, doc("GPU targets that run only for their label, or when a change needs them.")
    ] = ()
    opt_in_artifacts: Annotated[
        Strings,
        doc("Artifacts that run only for their `test:` label, or when their own files change."),
    ] = ()
    build_runner: Annotated[
        _Labels | None, doc("The runner of its builds. Default: `runner` of `[ci]`.")
    ] = None
    build_timeout: Annotated[Duration, doc("The time limit of a build job.")] = "6h"
    test_timeout: Annotated[
        Duration, doc("The time limit of a test job, unless its suites' limits are longer.")
    ] = "2h"


def labels_of(runner: str | Strings) -> Strings:
    given = (runner,) if isinstance(runner, str) else runner
    return tuple(each.strip() for each in given if each.strip())
