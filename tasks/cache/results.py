"""The record of a build: small enough to fetch in place of its tree."""

import msgspec

from tasks.fs.digests import digest_value

RESULTS = "results"
"""The section of the store that holds them."""


class Result(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    key: str
    parts: dict[str, str]
    tree: str
    size: int = 0
    interface: str = ""
    """What dependents are keyed on in place of `tree`, where the artifact asks for that."""
    has_tools: bool = False
    host_uses: dict[str, str] = {}
    """Packages and libraries that came from the host, with where each showed."""
    bound_to: str = ""
    """The folder that it was built in, if the tree holds that path and so works nowhere else."""
    sandboxed: bool = False
    clean: bool = False
    """Whether a clean build made it. No other result is shared."""
    host_files: dict[str, str] = {}
    """The digest of each file outside the unit's folder that the build used, by path."""
    compile_info: str = ""
    """The digest of the stored tree with its compile commands and generated code, if any."""
    warnings: tuple[str, ...] = ()
    seconds: float = 0.0
    peak_memory: int = 0

    @property
    def name(self) -> str:
        """What the store keeps it under."""
        return bound_key(self.key, self.bound_to) if self.bound_to else self.key

    @property
    def variant(self) -> str:
        """Tells it from the results that other machines store under the same name."""
        return digest_value(self.host_files)


def bound_key(key: str, folder: object) -> str:
    """Where a result that holds the path of its folder is stored."""
    return digest_value([key, str(folder)])
