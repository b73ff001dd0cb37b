"""Passwords and tokens, which rock uses and never prints or stores.

A value that may be one is a `Secret` from the moment it is read. Only `reveal` gives its text.
Programs may print what they were given, so their output goes through `hide`.
"""

import copyreg
import io
import os
from collections.abc import Mapping
from typing import NoReturn
from urllib.parse import unquote

from topology.urls import hide_in_urls, split_login

_SHORTEST = 6
"""A shorter value, such as `1` or `Debug`, also occurs in text by chance."""

_labels: dict[str, str] = {}
"""What `hide` puts in place of each secret that this process holds."""


class Secret:
    """It prints as its label. It is no string, so JSON, marshal and pickle all refuse it."""

    __slots__ = ("_label", "_value")

    def __init__(self, value: str, label: str) -> None:
        self._value = value
        self._label = label
        if value != label and may_be_secret(value):
            _labels[value] = label

    @classmethod
    def of_url(cls, url: str) -> "Secret":
        return cls(url, hide_in_urls(url))

    @classmethod
    def of_variable(cls, name: str, value: str) -> "Secret":
        return cls(value, f"${{{name}}}")

    def reveal(self) -> str:
        return self._value

    def __repr__(self) -> str:
        return self._label

    def __bool__(self) -> bool:
        return bool(self._value)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self} is a secret, and cannot be stored")


def pickled_with_secrets(value: object) -> bytes:
    """For a worker that is to use them."""
    import pickle

    pickler = pickle.Pickler(buffer := io.BytesIO())
    pickler.dispatch_table = {
        **copyreg.dispatch_table,
        Secret: lambda each: (Secret, (each.reveal(), str(each))),
    }
    pickler.dump(value)
    return buffer.getvalue()


def revealed(variables: Mapping[str, Secret | str]) -> dict[str, str]:
    """The variables as a command's environment."""
    return {k: v.reveal() if isinstance(v, Secret) else v for k, v in variables.items()}


def may_be_secret(value: str) -> bool:
    """False for a short value, and for paths of this machine, which messages must keep."""
    paths = value.split(os.pathsep)
    is_path = any(each.startswith("/") and os.path.exists(each) for each in paths)
    return len(value) >= _SHORTEST and not (is_path and "://" not in value)


def hide(text: str) -> str:
    """The text without the secrets that this process holds, and those that its URLs have."""
    for value, label in sorted(_labels.copy().items(), key=lambda each: -len(each[0])):
        text = text.replace(value, label)
    return hide_in_urls(text)


def split_url(url: str) -> tuple[str, Secret | None]:
    """A URL without its login, and the login as `user:password`."""
    scheme, mark, after = url.partition("://")
    login, rest = split_login(after)
    user, _, password = map(unquote, login.partition(":"))
    return scheme + mark + rest, Secret(f"{user}:{password}", "...") if login else None
