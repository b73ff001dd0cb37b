"""Loads a stack's topology. The names below and `rock.plugin` are rock's whole Python API.

>>> stack = load("BUILD_TOPOLOGY.toml")
>>> stack.resolve("ck")
'composable-kernel'
"""

from topology.errors import Diagnostic, RockError, TopologyError
from topology.loading.loader import load
from topology.model.artifacts import Artifact, Topology

__all__ = ["Artifact", "Diagnostic", "RockError", "Topology", "TopologyError", "load"]
