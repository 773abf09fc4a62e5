"""Renders the console's templates. Every value is escaped, and its invisible characters are shown as escapes."""

import json
import secrets
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

import jinja2
import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from reachd._escaping import duration, outage, visible
from reachd_controller.base.timestamps import iso_time

MAX_SHOWN_CHARACTERS = 100_000
_MAX_HIGHLIGHTED = 20_000
_LEXERS = {
    "python": "python",
    "bash": "bash",
    "node": "javascript",
    "javascript": "javascript",
    "sql": "sql",
    "json": "json",
}
_FORMATTER = HtmlFormatter(nowrap=True)


def _finalize(value: Any) -> Any:
    if value is None:
        return ""
    return visible(value, keep="\n\t") if isinstance(value, str) and not isinstance(value, Markup) else value


def _code(text: str, language: str = "") -> Markup:
    text = visible(text[:MAX_SHOWN_CHARACTERS], keep="\n\t")
    is_coloured = language in _LEXERS and len(text) <= _MAX_HIGHLIGHTED
    return _highlighted(text, _LEXERS[language]) if is_coloured else Markup.escape(text)


@lru_cache(64)
def _highlighted(text: str, lexer: str) -> Markup:
    return Markup(pygments.highlight(text, get_lexer_by_name(lexer, stripnl=False), _FORMATTER).removesuffix("\n"))


def _json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def _time(when: str | int) -> Markup:
    """Return a `<time>` element in UTC. console.js converts it to the viewer's time zone."""
    text = iso_time(when) if isinstance(when, int) else when
    return Markup('<time datetime="{}">{:%b %d, %H:%M:%S} UTC</time>').format(text, datetime.fromisoformat(text))


def _elapsed_s(since: str, until: str) -> float:
    return max(0, (datetime.fromisoformat(until) - datetime.fromisoformat(since)).total_seconds())


def _reading(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.9g}"
    return "\N{EN DASH}" if value is None else value if isinstance(value, str) else json.dumps(value)


def _address(query: Mapping[str, str], **changes: Any) -> str:
    """Return the query string with these changes. Empty values are left out."""
    return "?" + urlencode({name: value for name, value in {**query, **changes}.items() if value})


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_finalize,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {"code": _code, "json": _json, "time": _time, "duration": duration, "reading": _reading}
_templates.globals |= {
    "elapsed_s": _elapsed_s,
    "address": _address,
    "outage": outage,
    "new_id": secrets.token_hex,
    "max_shown": MAX_SHOWN_CHARACTERS,
}


def render(template: str, /, **content: Any) -> str:
    return _templates.get_template(template).render(content)
