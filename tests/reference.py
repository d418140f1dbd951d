"""Rewrites the table of settings in the docs from the schema: python -m tests.reference"""

import json
import typing
from pathlib import Path

from pydantic import BaseModel

from lipnode.node.config.schema import RunConfig

PAGE = Path(__file__).parents[1] / "docs/configuration.md"
HEADER = "| Key | Default | Meaning |\n|---|---|---|\n"


def rows(model, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from rows(field.annotation, f"{prefix}{name}.")
            continue
        default = (
            ""
            if field.is_required() or field.default is None
            else f"`{json.dumps(field.default).replace(chr(34), '')}`"
        )
        choices = (
            typing.get_args(field.annotation)
            if typing.get_origin(field.annotation) is typing.Literal
            else ()
        )
        listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." * bool(choices)
        yield f"| `{prefix}{name}` | {default} | {' '.join(field.description.split())}{listed} |\n"


def page():
    return PAGE.read_text().partition(HEADER)[0] + HEADER + "".join(rows(RunConfig))


if __name__ == "__main__":
    PAGE.write_text(page())
