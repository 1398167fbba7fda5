"""A report as one HTML page that needs nothing else."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from autotune.explanation.explanation import Explanation
from autotune.explanation.words import LABELS
from autotune.reports import charts
from autotune.reports.document import Document
from autotune.reports.explanation import PARTS
from autotune.reports.tables import printable


def as_page(document: Document, found: Explanation | None = None, command: str = "explain") -> str:
    """With the measurements, it has charts too. Every value is escaped, and none reaches a script or a style."""
    environment = Environment(
        loader=PackageLoader("autotune.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    drawn = found and {
        "split": charts.split_bars(found),
        "timelines": charts.timelines(found),
        "roofline": charts.roofline(found),
        "progress": charts.progress(found),
        "backends": {backend: LABELS[backend] for backend in found.devices},
    }
    return environment.get_template("page.html").render(document=document, charts=drawn, parts=PARTS, command=command)
