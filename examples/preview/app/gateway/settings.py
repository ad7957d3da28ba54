"""Settings, from the environment."""

from typing import Literal

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings


class Settings(BaseSettings):
    jwt_secret: SecretStr = Field(min_length=32)
    environment: Literal["dev", "preview", "production"]
    pr_number: int | None = None
    commit_sha: str | None = None
    port: int = 8000
    auth_url: str | None = None
    posts_url: str | None = None
    profiles_url: str | None = None
