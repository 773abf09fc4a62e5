"""Turns what a cell shows into figures, tables and displays. This runs in the live interpreter."""

from __future__ import annotations

import base64
import importlib
import io
import json
import math
import sys
from typing import Any

MAX_CHARACTERS = 10_000
MAX_ROWS, MAX_COLUMNS, MAX_CELL_CHARACTERS = 50, 50, 200
MAX_DISPLAYS = 20
MAX_DISPLAY_BYTES = 8 * 1024 * 1024
_REPR_METHODS = {
    "html": "text/html",
    "markdown": "text/markdown",
    "latex": "text/latex",
    "svg": "image/svg+xml",
    "png": "image/png",
    "jpeg": "image/jpeg",
    "pdf": "application/pdf",
    "json": "application/json",
    "javascript": "application/javascript",
}


def cut(text: str, maximum: int = MAX_CHARACTERS) -> str:
    text = text if len(text) <= maximum else f"{text[: maximum // 2]} ... {text[-maximum // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def _is_a(thing: Any, module: str, name: str) -> bool:
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def _plain(value: Any) -> Any:
    pandas = sys.modules["pandas"]
    if pandas.api.types.is_scalar(value) and pandas.isna(value):
        return None
    value = value.item() if isinstance(value, (sys.modules["numpy"].number, sys.modules["numpy"].bool_)) else value
    is_number = (isinstance(value, int) and abs(value) < 2**63) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number else cut(str(value), MAX_CELL_CHARACTERS)


def _bundle(thing: Any) -> dict[str, Any]:
    """Return an object's forms by media type, from its `_repr_*_` methods. Like Jupyter, go on if one of them fails."""

    def call(name: str, **arguments: None) -> Any:
        try:
            # Looked up on the type, because a class has its instances' methods, and a proxy claims to have any.
            form = getattr(thing, name)(**arguments) if callable(getattr(type(thing), name, None)) else None
        except NotImplementedError:
            return None
        except Exception as error:
            print(f"{type(thing).__name__}.{name} failed: {type(error).__name__}: {error}", file=sys.stderr)
            return None
        return form[0] if isinstance(form, tuple) and form else form  # The second is metadata.

    forms = call("_repr_mimebundle_", include=None, exclude=None)
    forms = dict(forms) if isinstance(forms, dict) else {}
    for name, media_type in _REPR_METHODS.items():
        is_redundant = media_type in forms or (media_type == "image/jpeg" and "image/png" in forms)
        if not is_redundant and (form := call(f"_repr_{name}_")) is not None:
            forms[media_type] = form
    return forms


def _encoded(media_type: str, form: Any) -> str | dict[str, str]:
    """Return one form as text, or as `{"base64": ...}`. Jupyter's protocol lets binary forms be base64 already."""
    if media_type.endswith("json"):
        without_nan = json.loads(json.dumps(form, default=str), parse_constant=lambda _: None)
        return json.dumps(without_nan)
    if media_type == "application/pdf" or (media_type.startswith("image/") and not media_type.endswith("xml")):
        return {"base64": base64.b64encode(base64.b64decode(form) if isinstance(form, str) else form).decode()}
    text = form.decode(errors="replace") if isinstance(form, bytes) else str(form)
    return cut(text, MAX_CHARACTERS if media_type == "text/plain" else len(text))


class Displays:
    """The figures, tables and other rich output of one cell."""

    def __init__(self) -> None:
        self.shown: dict[str, Any] = {"figures": [], "tables": [], "displays": [], "displays_truncated": False}
        self._room_bytes = MAX_DISPLAY_BYTES

    def _add(self, kind: str, display: Any) -> None:
        size_bytes = len(json.dumps(display))
        if size_bytes > self._room_bytes or len(self.shown[kind]) >= MAX_DISPLAYS:
            self.shown["displays_truncated"] = True
        else:
            self._room_bytes -= size_bytes
            self.shown[kind].append(display)

    def add(self, thing: Any) -> bool:
        """Show an object, and return True, unless it has no form but its `repr`."""
        if _is_a(thing, "pandas", "DataFrame"):
            self._add_table(thing)
        elif _is_a(thing, "pandas", "Series"):
            self._add_table(thing.to_frame())
        elif _is_a(thing, "matplotlib.figure", "Figure"):
            self._add_figure(thing)
        elif _is_a(thing, "plotly.basedatatypes", "BaseFigure"):
            self.add_plotly(thing)
        elif (forms := _bundle(thing)).keys() - {"text/plain"}:
            self.add_forms({"text/plain": repr(thing), **forms})
        else:
            return False
        return True

    def add_forms(self, forms: dict[str, Any]) -> None:
        """Show one object, given in its forms by media type. A PNG goes with the figures."""
        display = {}
        for media_type, form in forms.items():
            try:
                display[cut(media_type, MAX_CELL_CHARACTERS)] = _encoded(media_type, form)
            except (AttributeError, TypeError, ValueError) as error:
                print(f"A display of type {media_type!r} was left out: {error}", file=sys.stderr)
        if png := display.pop("image/png", None):
            self._add("figures", png)
        if display.keys() - {"text/plain"}:
            self._add("displays", display)
        elif display and not png:
            print(display["text/plain"])

    def add_plotly(self, figure: Any) -> None:
        """Show a Plotly figure as its JSON. Plotly's own ways need nbformat or a browser, or add its whole library."""
        chart = json.loads(importlib.import_module("plotly.io").to_json(figure))
        traces = ", ".join(str(trace.get("type")) for trace in chart.get("data", ()))
        self.add_forms({"text/plain": f"<Plotly figure: {traces}>", "application/vnd.plotly.v1+json": chart})

    def _add_table(self, frame: Any) -> None:
        corner = frame.iloc[:MAX_ROWS, :MAX_COLUMNS]
        columns = [[_plain(value) for value in corner.iloc[:, number]] for number in range(corner.shape[1])]
        table = {
            "columns": [cut(str(name), MAX_CELL_CHARACTERS) for name in corner.columns],
            "index": [_plain(label) for label in corner.index],
            "rows": [[column[number] for column in columns] for number in range(len(corner))],
            "total_rows": frame.shape[0],
            "total_columns": frame.shape[1],
        }
        self._add("tables", table)

    def _add_figure(self, figure: Any) -> None:
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(figure)
        png = io.BytesIO()
        figure.savefig(png, format="png", bbox_inches="tight")
        self._add("figures", {"base64": base64.b64encode(png.getvalue()).decode()})

    def add_open_figures(self) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            for number in pyplot.get_fignums():
                self._add_figure(pyplot.figure(number))
