"""Keeps the values of the caller's variables out of a draft, which is meant to be committed.

Where CMake's trace has such a value, it is replaced by a reference to the variable. The reference
is spelt like one of rock's own variables until `pass_variables` has run, so it is quoted alike.
"""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tasks.secret import Secret, may_be_secret
from topology.urls import hide_in_urls, names_a_secret, without_password

REFERENCE = re.compile(r"(\$\{?)ROCK_ENV_(\w+)")
_VERSION = re.compile(r"v?\d+(\.\d+)+[\w.+-]{0,8}")
_LOGIN = re.compile(r"\w+://[^/\s@]*\$\{ROCK_ENV_\w+\}@")


@dataclass
class CallerVariables:
    source: Path
    scratch: Path
    given: Mapping[str, str]
    """What the command line defines with `-D`."""
    _found: dict[str, Secret] = field(default_factory=dict)

    def learn(self, files: Mapping[Path, str]) -> None:
        """Find the variables that some CMake files may read."""
        read = set(re.findall(r"ENV\{(\w+)\}", "\n".join(files.values())))
        written = (text for file, text in files.items() if not file.is_relative_to(self.scratch))
        # A value that the super-build spells is no secret, and its paths must stay as they are.
        own = "\n".join([str(self.source), str(self.scratch), *written])
        for name, value in {**os.environ, **self.given}.items():
            if not re.fullmatch(r"\w+", name) or value in own:
                continue
            is_setting = _VERSION.fullmatch(value) or shutil.which(value) or os.path.exists(value)
            # A program that the code runs may read a variable too.
            is_used = name in read or (names_a_secret(name) and may_be_secret(value))
            if is_used and not is_setting and (names_a_secret(name) or may_be_secret(value)):
                self._found[name] = Secret.of_variable(name, value)

    def replaced(self, text: str) -> str:
        for name, secret in sorted(self._found.items(), key=lambda each: -len(each[1].reveal())):
            value, reference = secret.reveal(), f"${{ROCK_ENV_{name}}}"
            if may_be_secret(value):
                text = text.replace(value, reference)
            else:
                text = re.sub(rf"(?<![\w.]){re.escape(value)}(?![\w.])", reference, text)
        return text


def definitions(arguments: Iterable[str]) -> dict[str, str]:
    """The variables that CMake's arguments define."""
    found = (re.fullmatch(r"(?s)(?:-D)?(\w+)(?::\w+)?=(.*)", each) for each in arguments)
    return {each[1]: each[2] for each in found if each}


def without_written_passwords(word: str) -> str:
    """A URL keeps a password that is a reference to a variable."""
    urls = re.split(r"\b(?=\w+://)", word)
    return "".join(each if _LOGIN.match(each) else hide_in_urls(each) for each in urls)


def public_url(url: str) -> str:
    """A source's URL without its login, and without the parameters that are secret."""
    url = hide_in_urls(url) if "ssh://" in url else without_password(url)
    address, _, query = url.partition("?")
    secret = [p for p in query.split("&") if REFERENCE.search(p) or names_a_secret(p.split("=")[0])]
    kept = "&".join(each for each in query.split("&") if each not in secret)
    return url if not secret else f"{address}?{kept}".removesuffix("?")


def pass_variables(table: dict[str, Any]) -> list[str]:
    """Give the references in a `build` table or a suite their real names, and set `pass_env`."""
    names: set[str] = set()

    def renamed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: renamed(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(renamed, value))
        if not isinstance(value, str):
            return value
        names.update(name for _, name in REFERENCE.findall(value))
        return REFERENCE.sub(r"\1\2", value)

    table |= renamed(table)
    table |= {"pass_env": sorted(names)} if names else {}
    return sorted(names)
