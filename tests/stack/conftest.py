"""Checkouts of the root topology. They share one store, so nothing is compiled twice."""

import os
import shutil

import pytest

from support import REPOSITORY, unavailable
from support.workspace import Workspace


class Checkout(Workspace):
    def __init__(self, root, store):
        super().__init__(root, store)
        shutil.copy(REPOSITORY / "BUILD_TOPOLOGY.toml", self.root)
        shutil.copytree(REPOSITORY / "stack", self.root / "stack")
        # Downloads need the machine's own settings for mirrors, proxies and certificates.
        own = {
            name: value
            for name, value in os.environ.items()
            if name.startswith("ROCK_MIRROR_") or not name.startswith(("ROCK_", "LD_"))
        }
        self.env = own | {name: value for name, value in self.env.items() if name != "HOME"}

    def require(self, *selection):
        """Skip unless this machine has the tools and can get the sources."""
        doctor = self.rock("doctor", *selection, code=None)
        if doctor.code == 1:
            unavailable(f"rock doctor finds the machine unfit: {doctor.json['install']}")
        self.fetch(*selection)

    def fetch(self, *selection):
        fetch = self.plain("fetch", *selection, code=None)
        if fetch.code == 1 and "cannot download" in fetch.text:
            unavailable(fetch.text)
        assert fetch.code == 0, fetch.text


@pytest.fixture
def checkout(tmp_path, tmp_path_factory):
    top = tmp_path_factory.getbasetemp()
    shared = (top.parent if "PYTEST_XDIST_WORKER" in os.environ else top) / "stack-store"
    return lambda name="checkout", store=shared: Checkout(tmp_path / name, store)
