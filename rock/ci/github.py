"""Writes step outputs, annotations and summaries for GitHub Actions."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from rock.ci import plan_text
from rock.ci.github_workflow import OUTPUTS
from rock.ci.job_artifacts import PLAN
from rock.ci.plan import CiPlan, Job, SelectedJobs
from rock.ci.planner import Planner
from rock.ci.profile_plan import ProfilePlan
from rock.drawing import mermaid
from rock.drawing.marks import MARKS, Mark, printable
from rock.drawing.picture import picture_of
from topology.graph.dependencies import artifact_graph
from topology.model.artifacts import Topology
from topology.model.fields import Strings

# GitHub allows 1 MB of outputs, counted in UTF-16, and a summary of 1 MiB.
_PATTERNS_CHARACTERS = 200_000
_SUMMARY_BYTES = 1_000_000


def publish_plan(planner: Planner, plan: CiPlan, environment: Mapping[str, str]) -> None:
    matrices, selectors = planner.matrices, plan.selectors()
    outputs = {
        "jobs": _job_settings(plan.jobs, selectors),
        "trusted": plan.trusted,
        "recorded": planner.event.is_recorded(planner.topology.document.ci),
        **{name: _ids(plan.jobs, name) for name in (*matrices.builds, *matrices.tests)},
        **dict.fromkeys(selectors, True),
    }
    _write_outputs(outputs, environment)
    write_summary(_plan_summary(planner, plan), environment)


def publish_selection(selected: SelectedJobs, environment: Mapping[str, str]) -> None:
    ids = [job.id for job in selected.jobs]
    _write_outputs({"jobs": _job_settings(selected.jobs, {}), "ids": ids}, environment)
    write_summary(
        [f"## {plan_text.selection_headline(selected)}\n", *_tables(selected)], environment
    )


def write_summary(lines: Iterable[str], environment: Mapping[str, str]) -> None:
    if file := environment.get("GITHUB_STEP_SUMMARY"):
        summary = "\n".join(lines).encode(errors="replace")
        if len(summary) > _SUMMARY_BYTES:
            summary = summary[:_SUMMARY_BYTES].rpartition(b"\n")[0] + b"\n\nThe log has the rest."
        _append(file, f"{summary.decode()}\n")


def annotation(warning: str) -> str:
    return "::warning::" + printable(warning).replace("%", "%25")


def _write_outputs(outputs: Mapping[str, object], environment: Mapping[str, str]) -> None:
    if file := environment.get("GITHUB_OUTPUT"):
        lines = (f"{k}={json.dumps(v, separators=(',', ':'))}\n" for k, v in outputs.items())
        _append(file, "".join(lines))


def _append(file: str, content: str) -> None:
    with Path(file).open("a", encoding="utf-8", newline="\n") as stream:
        stream.write(content)


def _ids(jobs: Iterable[Job], matrix: str) -> list[str]:
    return [job.id for job in jobs if job.matrix == matrix]


def _job_settings(jobs: Sequence[Job], selectors: Mapping[str, Strings]) -> dict[str, object]:
    """By job, the values that the workflow's expressions read."""

    def takes(needs: Strings) -> str:
        pattern = f"{OUTPUTS}{{{','.join((PLAN, *needs))}}}" if needs else OUTPUTS + PLAN
        return pattern if len(pattern) * len(jobs) < _PATTERNS_CHARACTERS else f"{OUTPUTS}*"

    settings: dict[str, object] = {name: {"takes": takes(each)} for name, each in selectors.items()}
    for job in jobs:
        settings[job.id] = {
            "runner": job.runner,
            "image": job.image or "",
            # Version 2.331 of GitHub's runner refuses an empty string here.
            "options": job.container_options.strip() or "--label rock",
            "timeout": job.timeout_minutes,
            "takes": takes(job.needs),
        }
    return settings


def _plan_summary(planner: Planner, plan: CiPlan) -> Iterator[str]:
    yield f"## {_escaped(plan_text.headline(plan))}\n"
    for each in (*map(plan_text.compared, plan.profiles), *plan.notes):
        yield f"- {_escaped(each)}"
    pictures = (line for part in planner.parts for line in _picture(planner.topology, part))
    yield from _tables(plan, pictures)


def _tables(plan: CiPlan | SelectedJobs, pictures: Iterable[str] = ()) -> Iterator[str]:
    yield from (f"- **Warning:** {_escaped(each)}" for each in plan.warnings)
    yield from (f"- {each}" for each in plan_text.predicted_time(plan.jobs, plan.spared))
    yield from pictures
    if plan.jobs:
        yield "\n### Jobs\n\n| Job | Where | Does | Why |\n|---|---|---|---|"
    for job in plan.jobs:
        first = (job.id, plan_text.job_details(job))
        for why, some in plan_text.by_reason(job).items():
            yield _row(*first, ", ".join(some), why)
            first = ("", "")
    for title, found in plan_text.skips(plan.skipped):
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
