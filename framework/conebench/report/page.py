"""Render a self-contained HTML page, which makes no network request."""

import base64
import gzip
import hashlib
import json
from importlib import resources
from typing import Any

import jinja2

from conebench.report.drawing import Chart, render_figure
from conebench.report.formats import export_table
from conebench.report.table_model import Table
from conebench.results.files import make_slug
from conebench.text import escape_control_characters


def render_page(
    template_name: str, charts: list[Chart], explorer_tables: dict[str, Table] | None = None, **context: Any
) -> str:
    """Render a template with `context`. report.js displays the `explorer_tables` on request."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("conebench.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    exported_files: list[dict[str, str]] = []

    def register_export(table: Table) -> int:
        """Store the files that the save buttons of `table` download, and return their index."""
        exported_files.append({"name": make_slug(table.name)} | export_table(table))
        return len(exported_files) - 1

    def encode_page_data() -> str:
        """Encode the data that report.js reads. The template calls this after it has rendered every table."""
        macros: Any = environment.get_template("parts.html").module
        views = {key: str(macros.render_table(table)) for key, table in (explorer_tables or {}).items()}
        page_data = json.dumps({"views": views, "files": exported_files})
        return _encode_base64(gzip.compress(page_data.encode(), compresslevel=5, mtime=0))

    script = resources.files("conebench.report").joinpath("templates/report.js").read_text()
    environment.filters |= {"base64": _encode_base64, "escape_controls": escape_control_characters}
    environment.globals |= {
        "register_export": register_export,
        "encode_page_data": encode_page_data,
        "charts": {chart.name: (chart.caption, render_figure(chart.figure, "svg")) for chart in charts},
    }
    script_digest = _encode_base64(hashlib.sha256(script.encode()).digest())
    return environment.get_template(template_name).render(
        script=script, script_digest=script_digest, **context
    )


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
