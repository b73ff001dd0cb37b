"""Formats a CI plan as text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from rock.ci.plan import CiPlan, Job, ProfileSummary, Skip
from rock.ui.output import counted, duration


def headline(plan: CiPlan) -> str:
    kinds = [job.kind for job in plan.jobs]
    jobs = " and ".join(counted(kinds.count(kind), f"{kind} job") for kind in ("build", "test"))
    where = f" on {plan.branch}" if plan.branch else ""
    return f"{plan.event.replace('_', ' ').capitalize()}{where}: {jobs if kinds else 'no job'}"


def compared(each: ProfileSummary) -> str:
    ends = f" ({each.base[:12]} to {each.head[:12]})" if each.base and each.head else ""
    because = "everything, because " if each.everything else ""
    return f"Profile {each.profile}: {because}{each.reason}{ends}"


def job_details(job: Job) -> str:
    image = f" in {job.image}" if job.image else ""
    time = f", about {duration(job.seconds)}" if job.seconds else ""
    return f"on {', '.join(job.runner)}{image}{time}, at most {duration(job.timeout_minutes * 60)}"


def by_reason(job: Job) -> dict[str, list[str]]:
    work = defaultdict(list)
    for each in job.work:
        work[each.reason + (f" (tier {each.tier})" if each.tier else "")].append(str(each))
    return work


def skips(plan: CiPlan) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """The skipped work under each heading, grouped by reason."""

    def grouped(some: Iterable[Skip]) -> dict[str, list[str]]:
        names = defaultdict(list)
        for each in some:
            where = [each.profile] * (len(plan.profiles) > 1) + [each.platform] * (
                each.platform != "linux"
            )
            names[each.reason + (f" ({' on '.join(where)})" if where else "")].append(str(each))
        return names

    for title, unproven in (("Left unproven", True), ("Skipped", False)):
        if found := grouped(each for each in plan.skipped if each.unproven == unproven):
            yield title, found


def lines(plan: CiPlan) -> Iterator[str]:
    yield headline(plan)
    yield from map(compared, plan.profiles)
    for job in plan.jobs:
        yield ""
        yield f"{job.id}  {job_details(job)}"
        if job.needs:
            yield f"  after {', '.join(job.needs)}"
        yield from (f"  {', '.join(some)}: {why}" for why, some in by_reason(job).items())
    for title, found in skips(plan):
        yield ""
        yield f"{title}:"
        yield from (f"  {', '.join(some)}: {why}" for why, some in found.items())
