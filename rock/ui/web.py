"""A self-contained HTML page, which makes no network request."""

import json
from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha256
from html import escape
from importlib.resources import files
from typing import Any

_CONTENT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def asset(name: str) -> str:
    return (files("rock.drawing") / "assets" / name).read_text(encoding="utf-8")


def document(title: str, style: str, body: str, scripts: Iterable[str], data: Any) -> str:
    """User text must go in `data`. The scripts insert it as text nodes, never as markup."""
    script = '"use strict";\n' + "".join(map(asset, ("common.js", *scripts)))
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"{_CONTENT_POLICY}; script-src 'sha256-{digest}'"
    payload = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{escape(title)}</title>
<link rel="icon" href="data:,">
<style>
{asset("theme.css")}{asset("common.css")}{style}</style>
<body>
{body}<script type="application/json" id="data">{payload}</script>
<script>{script}</script>
</body>
</html>
"""
