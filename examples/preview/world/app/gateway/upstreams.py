"""A client for each service, whether it runs elsewhere or in this process."""

import httpx
from fastapi import FastAPI
from services import auth, posts, profiles
from shared.auth import Sessions

from gateway.settings import Settings


def client(url: str | None, service: FastAPI) -> httpx.AsyncClient:
    if url:
        return httpx.AsyncClient(base_url=url, timeout=5)
    return httpx.AsyncClient(base_url="http://service", transport=httpx.ASGITransport(service))


def connect(settings: Settings, sessions: Sessions) -> dict[str, httpx.AsyncClient]:
    """The clients, by the first part of the paths that they serve."""
    return {
        "auth": client(settings.auth_url, auth.create(sessions)),
        "posts": client(settings.posts_url, posts.create(sessions)),
        "profiles": client(settings.profiles_url, profiles.create(sessions)),
    }
