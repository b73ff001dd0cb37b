"""The error for a machine that lacks something."""

from topology.errors import RockError


class HostError(RockError):
    exit_code = 1
