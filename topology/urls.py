"""Finds the passwords and tokens in URLs."""

import re
from urllib.parse import quote

_NAME = re.compile(r"(?i)token|secret|passw|credential|signature|(?<![a-z])(sig|auth|pat)\b|key\b")
_URL = re.compile(r"://(?=\S{0,4096}?[@?])((?:(?!://)\S)*)")
_HOST = re.compile(r"(?:\[[\da-fA-F:.]+\]|[\w.-]+)(?::\d+)?(?![\w.@%+=!$&*~-])")
_QUALIFIED_HOST = re.compile(r"localhost|[\w.-]+\.[a-zA-Z][\w-]*|\d+(\.\d+){3}|.*:\d+|\[.*")
_PARAMETER = re.compile(r"(?<=[?&])([\w.-]+)=(?!\$)[^&#'\"]+")


def names_a_secret(name: str) -> bool:
    return bool(_NAME.search(name.replace("_", "-")))


def has_secret_url(text: str) -> bool:
    return hide_in_urls(text) != text


def hide_in_urls(text: str) -> str:
    """The text without the logins of its URLs, and the values of their secret parameters."""
    return _URL.sub(_hide_in_url, text) if "://" in text and ("@" in text or "?" in text) else text


def _hide_in_url(found: re.Match[str]) -> str:
    login, rest = split_login(found[1])
    # The user of `ssh://git@host` is no secret. That of an HTTP URL may be a token.
    is_ssh_user = login and ":" not in login and found.string.endswith("ssh", 0, found.start())
    rest = _PARAMETER.sub(lambda p: f"{p[1]}=..." if names_a_secret(p[1]) else p[0], rest)
    return f"://{login}@{rest}" if is_ssh_user else f"://{rest}"


def without_password(url: str) -> str:
    scheme, mark, after = url.partition("://")
    return scheme + mark + split_login(after)[1]


def with_login_of(page: str, link: str) -> str:
    """A link with the login of its page, if it leads to the same server."""
    scheme, mark, after = page.partition("://")
    login, rest = split_login(after)
    if login and link.startswith(f"{scheme}{mark}{rest.partition('/')[0]}/"):
        return link.replace(mark, f"{mark}{quote(login, safe=':%')}@", 1)
    return link


def split_login(address: str) -> tuple[str, str]:
    """Split what follows `://`. A password may hold `/` and `@`, and a path may hold `@`."""
    name, colon, port = re.split(r"[/?#]", address)[0].partition(":")
    signs = (at.start() for at in re.finditer("@", address) if at.start() > len(name))
    ends = [end for end in signs if _HOST.match(address, end + 1)]
    qualified = [end for end in ends if _is_qualified(address[end + 1 :])]
    host = name.rpartition("@")[2]
    is_port = re.fullmatch(r"\d+\W*", port) and (_is_qualified(host) or not qualified)
    if not colon or is_port or host.startswith("[") or not ends:
        end = max(name.rfind("@"), 0)
    else:
        end = min(qualified or [each for each in ends if address[each - 1] != "/"][-1:] or ends)
    return (address[:end], address[end + 1 :]) if end else ("", address)


def _is_qualified(address: str) -> bool:
    """True if it starts with a host that has a domain or a port, as few passwords end."""
    host = _HOST.match(address)
    return bool(host and _QUALIFIED_HOST.fullmatch(host[0]))
