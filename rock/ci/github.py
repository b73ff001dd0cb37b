"""Writes the planning step's outputs, annotations and summary for GitHub Actions."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from rock.ci import plan_text
from rock.ci.job_artifacts import PLAN
from rock.ci.plan import CiPlan, Job
from rock.ci.planner import Planner, ProfilePlan
from rock.ci.workflow import OUTPUTS, matrices
from rock.drawing import mermaid
from rock.drawing.marks import MARKS, Mark, printable
from rock.drawing.picture import picture_of
from topology.graph.dependencies import artifact_graph
from topology.model.artifacts import Topology

# GitHub allows 1 MB of outputs, counted in UTF-16, and a summary of 1 MiB.
_PATTERNS_CHARACTERS = 200_000
_SUMMARY_BYTES = 1_000_000


def publish(planner: Planner, plan: CiPlan, environment: Mapping[str, str]) -> None:
    if file := environment.get("GITHUB_OUTPUT"):
        values = _outputs(planner, plan).items()
        _append(file, "".join(f"{k}={json.dumps(v, separators=(',', ':'))}\n" for k, v in values))
    if file := environment.get("GITHUB_STEP_SUMMARY"):
        summary = "\n".join(_summary(planner, plan)).encode(errors="replace")
        if len(summary) > _SUMMARY_BYTES:
            summary = summary[:_SUMMARY_BYTES].rpartition(b"\n")[0] + b"\n\nThe log has the rest."
        _append(file, f"{summary.decode()}\n")


def annotation(warning: str) -> str:
    return "::warning::" + printable(warning).replace("%", "%25")


def _append(file: str, content: str) -> None:
    with Path(file).open("a", encoding="utf-8", newline="\n") as stream:
        stream.write(content)


def _outputs(planner: Planner, plan: CiPlan) -> dict[str, object]:
    def takes(job: Job) -> str:
        pattern = f"{OUTPUTS}{{{','.join((PLAN, *job.needs))}}}" if job.needs else OUTPUTS + PLAN
        return pattern if len(pattern) * len(plan.jobs) < _PATTERNS_CHARACTERS else f"{OUTPUTS}*"

    filled: dict[str, list[str]] = {name: [] for name in matrices(planner.topology)}
    jobs = {}
    for job in plan.jobs:
        filled["test" if job.kind == "test" else f"build-{job.wave}"].append(job.id)
        jobs[job.id] = {
            "runner": job.runner,
            "image": job.image or "",
            "options": job.container_options,
            "timeout": job.timeout_minutes,
            "takes": takes(job),
        }
    recorded = planner.event.is_recorded(planner.topology.document.ci)
    return {"jobs": jobs, "trusted": plan.trusted, "recorded": recorded, **filled}


def _summary(planner: Planner, plan: CiPlan) -> Iterator[str]:
    yield f"## {_escaped(plan_text.headline(plan))}\n"
    yield from (f"- **Warning:** {_escaped(each)}" for each in plan.warnings)
    yield from (
        f"- {_escaped(each)}" for each in (*map(plan_text.compared, plan.profiles), *plan.notes)
    )
    for part in planner.parts:
        yield from _picture(planner.topology, part)
    if plan.jobs:
        yield "\n### Jobs\n\n| Job | Where | Does | Why |\n|---|---|---|---|"
    for job in plan.jobs:
        first = (job.id, plan_text.job_details(job))
        for why, some in plan_text.by_reason(job).items():
            yield _row(*first, ", ".join(some), why)
            first = ("", "")
    for title, found in plan_text.skips(plan):
        yield f"\n### {title}\n\n| What | Why |\n|---|---|"
        yield from (_row(", ".join(some), why) for why, some in found.items())


def _picture(topology: Topology, part: ProfilePlan) -> Iterator[str]:
    names, impact = {node.name for node in part.selection.tables}, part.change.impact
    marks: dict[str, Mark] = {name: "retested" for name in names if part.change.why_tested(name)}
    marks |= {name: "rebuilt" for name in names if part.change.why_built(name)}
    marks |= {name: "changed" for name in marks if impact and name in impact.owners}
    graph = artifact_graph(topology, part.selection.choices)
    picture = picture_of(topology, graph).marked(marks).limited_to(marks)
    charts = (mermaid.mermaid(each) for each in (picture, picture.collapsed("stage")))
    if marks and (chart := next(filter(mermaid.fits, charts), None)):
        yield f"\n```mermaid\n{chart}```\n"
        yield ", ".join(f"{look.sign} {m}" for m, look in MARKS.items() if m in marks.values())


def _row(*cells: str) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(plain: str) -> str:
    """Escape text so that neither Markdown nor HTML interprets it."""
    return re.sub(
        r"[\\`*_\[\]<>|&~$]|:(?=//)|(?<=www)\.", lambda c: f"&#{ord(c[0])};", printable(plain)
    )
