"""Settings, from the environment."""

from pydantic import SecretStr
from pydantic_settings import BaseSettings


class Settings(BaseSettings):
    auth_url: str
    post_url: str
    profile_url: str
    token_secret: SecretStr
    pull_request: int
    commit: str
