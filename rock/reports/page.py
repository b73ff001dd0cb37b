"""A report as a page."""

from rock.reports.report import RunReport
from rock.ui.web import asset, document


def page(report: RunReport) -> str:
    data = report.as_json() | {"lanes": [report.lanes.get(step.id) for step in report.run.steps]}
    title = f"{report.run.command}: report"
    return document(title, asset("report.css"), asset("report.html"), ["report.js"], data)
