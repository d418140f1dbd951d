"""A run keeps its id from one release to the next."""

import hashlib
import json
from pathlib import Path

from pydantic import BaseModel

from lipnode.node.config.schema import RunConfig
from lipnode.node.store.formats import Request

REQUEST = Path(__file__).parents[1] / "stored/1/state/runs/61049f487340/request.json"


def test_a_released_request_is_written_as_it_was():
    encoded = Request.parse(REQUEST.read_bytes()).encode()
    assert hashlib.sha256(encoded).hexdigest()[:12] == "0251ef8c0155"


def later_settings(model, released, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel) and name in released:
            yield from later_settings(field.annotation, released[name], f"{prefix}{name}.")
        elif name not in (*released, "generations", "time_limit", "min_nodes"):
            yield prefix + name, field


def test_every_later_setting_is_left_out_at_its_default():
    released = json.loads(REQUEST.read_text())["config"]
    for key, field in later_settings(RunConfig, released):
        assert field.exclude_if, f"declare {key} with added()"
        assert field.exclude_if(field.default)
