"""Render the report's templates. Every value is escaped."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from covey.runs import wording


def render(template: str, **values: Any) -> Markup:
    """Fill in one of the templates that lie beside this file."""
    return Markup(_environment().get_template(template).render(**values))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("covey.runs.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "size": wording.size,
        "duration": wording.duration,
        "score": wording.score,
        "metric": wording.metric,
        "count": "{:,}".format,
    }
    return environment
