"""Posts."""

from datetime import datetime, timezone

from fastapi import FastAPI, Request
from pydantic import BaseModel, Field
from shared.auth import Sessions
from shared.service import new_service


class Draft(BaseModel):
    text: str = Field(min_length=1, max_length=280)


class Post(Draft):
    id: int
    author: str


def create(sessions: Sessions) -> FastAPI:
    service = new_service("posts")
    posts = [Post(id=1, author="social", text=f"Up since {datetime.now(timezone.utc).isoformat()}")]

    @service.get("/posts")
    async def newest_first(author: str | None = None) -> list[Post]:
        return [post for post in reversed(posts) if author in (None, post.author)]

    @service.post("/posts", status_code=201)
    async def add(draft: Draft, request: Request) -> Post:
        post = Post(id=len(posts) + 1, author=sessions.user(request), text=draft.text)
        posts.append(post)
        return post

    return service
