"""Fields that were added to a stored format after its first release.

A run's identity is the hash of its request, and older releases refuse keys that they do not know.
So an added field is written only while it differs from its default. That default is therefore part
of the format: it must mean what the older releases did, or be `auto`, and it never changes.
"""

from typing import Any

from pydantic import Field


def added(default: object) -> Any:
    """Declares an added field, as in `mirror: bool = added(False)`."""
    return Field(default, exclude_if=lambda value: value == default)
