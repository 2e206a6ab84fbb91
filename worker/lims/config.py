"""The LIMS configuration file, which is the only source of destinations."""

import base64
import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FilePath, HttpUrl, SecretStr, field_validator

from models.errors import SmearscopeError
from reporting.formats.codes import SiteConfig

_SECRET_PREFIX = "whsec_"


class _BaseDestination(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    preliminary: bool = False
    timeout_seconds: float = Field(20, gt=0, le=120)
    first_retry_seconds: float = Field(5, gt=0)


class MllpDestination(_BaseDestination):
    kind: Literal["mllp"]
    host: str = Field(min_length=1)
    port: int = Field(ge=1, le=65535)


class _HttpDestination(_BaseDestination):
    url: HttpUrl
    headers: dict[
        Annotated[str, Field(pattern=r"^[\w-]+$")], Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$")]
    ] = Field({}, repr=False)
    ca_certificate: FilePath | None = None


class FhirDestination(_HttpDestination):
    kind: Literal["fhir"]


class WebhookDestination(_HttpDestination):
    kind: Literal["webhook"]
    secret: SecretStr

    @field_validator("secret")
    @classmethod
    def _validate_secret(cls, secret: SecretStr) -> SecretStr:
        if not 24 <= len(decode_signing_key(secret)) <= 64:
            raise ValueError(f"must be {_SECRET_PREFIX} and the base64 of 24 to 64 random bytes")
        return secret


Destination = Annotated[MllpDestination | FhirDestination | WebhookDestination, Field(discriminator="kind")]


class LimsConfig(SiteConfig):
    destinations: dict[str, Destination] = Field({})

    @classmethod
    def load_file(cls, path: Path | None) -> Self:
        try:
            return cls(**tomllib.loads(path.read_text("utf-8-sig"))) if path else cls()
        except (OSError, tomllib.TOMLDecodeError, UnicodeError) as error:
            raise SmearscopeError(f"{path} cannot be read: {error}") from None

    @property
    def preliminary_destinations(self) -> list[str]:
        return [name for name, destination in self.destinations.items() if destination.preliminary]


def decode_signing_key(secret: SecretStr) -> bytes:
    return base64.b64decode(secret.get_secret_value().removeprefix(_SECRET_PREFIX), validate=True)
