"""Versioned JSON, the form of everything small that a node stores."""

from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from lipnode.node.errors import DamagedError


class Document(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    TITLE: ClassVar[str]
    VERSION: ClassVar[int] = 1

    version: int = 1

    @field_validator("version")
    @classmethod
    def _known(cls, version: int) -> int:
        if not 1 <= version <= cls.VERSION:
            raise ValueError(f"format {version} is past format {cls.VERSION}; upgrade lipnode")
        return version

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise DamagedError(f"not a readable {cls.TITLE} ({where}: {first['msg']})") from error

    def encode(self) -> bytes:
        return self.model_dump_json().encode()
