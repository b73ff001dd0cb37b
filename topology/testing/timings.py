"""The one type of recorded times: for timings files, the CI history and a suite's last run."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta

Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Timings = Mapping[str, Seconds]
"""The time that each case or step took, by name."""
