"""After a run, updates what outside tools read: tracked prefixes, views and the database."""

from typing import TYPE_CHECKING

from tasks.engine.session import Session
from tasks.steps.events import Note
from tasks.workspace.paths import IDE, PREFIXES, VIEWS

if TYPE_CHECKING:
    from tasks.ide.views import Views


def views_of(session: Session) -> "Views":
    from tasks.ide.views import Views

    return Views(session.finder, session.requests, session.local, session.emit)


def prepare_for_debugger(session: Session) -> None:
    """Make the views, which hold the sources that are not in the workspace."""
    selection, built = session.selection, session.installed.results
    if not session.settings.given:
        views_of(session).update(
            unit
            for unit in selection.units
            if all(each in built for each in selection.prefix(unit))
        )


def keep_current(session: Session) -> None:
    """A workspace that uses none of them pays two calls of stat."""
    workspace, selection = session.workspace, session.selection
    if (workspace.paths.root / PREFIXES).exists():
        from tasks.build.prefixes import TrackedPrefixes

        for warning in TrackedPrefixes(workspace, session.installed).update():
            session.emit(Note(warning, warning=True))

    # Not after a goal, whose build directory lacks some commands and generated code.
    changed = {
        step.unit
        for step, outcome in session.outcomes.items()
        if step.kind == "build"
        and outcome.status in ("built", "cached")
        and step.unit in session.installed.results
    }
    if changed and (workspace.root / VIEWS).exists() and not session.settings.given:
        views, has_editor = views_of(session), (workspace.root / IDE).exists()
        reached = [
            unit
            for unit in selection.units
            if unit in changed
            or (unit in session.installed.results and changed.intersection(selection.prefix(unit)))
        ]
        views.update(unit for unit in reached if has_editor or views.exists(unit))
