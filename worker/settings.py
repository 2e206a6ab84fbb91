import os
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from models.analyzer import Analyzer
from models.bundle.loader import Bundle
from models.runtime.onnx_model import DeviceChoice

_REDIS_URL_PATTERN = r"^rediss?://([^/]*@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/\d*)?(\?.*)?$"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SMEARSCOPE_", env_ignore_empty=True, hide_input_in_errors=True)

    data_dir: Path = Path("smearscope-data")
    models: Path | None = None
    device: DeviceChoice = "auto"
    threads: int | None = Field(None, ge=1)
    broker_url: str | None = Field(None, pattern=_REDIS_URL_PATTERN)
    database_url: str | None = Field(None, pattern=r"^postgres(ql)?(\+psycopg)?://")
    s3_bucket: str | None = None
    s3_endpoint: str | None = Field(None, pattern=r"^https?://")
    s3_region: str = "us-east-1"
    s3_access_key: str | None = None
    s3_secret_key: str | None = Field(None, repr=False)
    certificate: Path | None = None
    private_key: Path | None = None
    lims: Path | None = None
    lease_seconds: float = Field(15, ge=1)
    field_timeout_seconds: float = Field(300, ge=1)
    max_queued_fields: int = Field(20_000, ge=1)
    min_free_megabytes: int = Field(200, ge=0)

    def __init__(self, **overrides: Any) -> None:
        """Precedence: `overrides`, then environment variables, then files in SMEARSCOPE_SECRETS_DIR."""
        overrides = {name: value for name, value in overrides.items() if value is not None}
        super().__init__(_secrets_dir=os.environ.get("SMEARSCOPE_SECRETS_DIR") or None, **overrides)

    @model_validator(mode="after")
    def _validate_dependent_settings(self) -> Self:
        # Without credentials, the S3 client would query the instance metadata service.
        s3_settings = self.s3_bucket, self.s3_access_key, self.s3_secret_key
        if any((*s3_settings, self.s3_endpoint)) and not all(s3_settings):
            raise ValueError("S3 needs SMEARSCOPE_S3_BUCKET, SMEARSCOPE_S3_ACCESS_KEY and SMEARSCOPE_S3_SECRET_KEY")
        if self.private_key and not self.certificate:
            raise ValueError("SMEARSCOPE_PRIVATE_KEY (--private-key) needs SMEARSCOPE_CERTIFICATE (--certificate)")
        return self

    def create_analyzer(self) -> Analyzer:
        return Analyzer(Bundle.read(self.models), self.device, self.threads)
