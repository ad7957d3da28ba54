"""What people say about themselves."""

from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel, Field
from shared.auth import Sessions
from shared.service import new_service


class Edit(BaseModel):
    bio: str = Field(max_length=160)


class Profile(Edit):
    username: str


def create(sessions: Sessions) -> FastAPI:
    service = new_service("profiles")
    profiles: dict[str, Profile] = {}

    @service.put("/profiles/me")
    async def edit(change: Edit, request: Request) -> Profile:
        username = sessions.user(request)
        profiles[username] = Profile(username=username, bio=change.bio)
        return profiles[username]

    @service.get("/profiles/{username}")
    async def read(username: str) -> Profile:
        if username not in profiles:
            raise HTTPException(404, "no such profile")
        return profiles[username]

    return service
