"""Accounts and logging in."""

import hashlib
import hmac
import secrets

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, Field
from shared.auth import Sessions
from shared.service import new_service


class Login(BaseModel):
    username: str = Field(pattern=r"^[a-z0-9_]{3,32}$")
    password: str = Field(min_length=8, max_length=200)

    def hashed(self, salt: bytes) -> bytes:
        return hashlib.scrypt(self.password.encode(), salt=salt, n=2**13, r=8, p=1)


def create(sessions: Sessions) -> FastAPI:
    service = new_service("auth")
    accounts: dict[str, tuple[bytes, bytes]] = {}

    @service.post("/auth/register", status_code=201)
    async def register(login: Login) -> dict[str, str]:
        if login.username in accounts:
            raise HTTPException(409, "that name is taken")
        salt = secrets.token_bytes(16)
        accounts[login.username] = salt, login.hashed(salt)
        return {"token": sessions.issue(login.username)}

    @service.post("/auth/login")
    async def log_in(login: Login) -> dict[str, str]:
        salt, hashed = accounts.get(login.username, (b"", b""))
        if not hmac.compare_digest(login.hashed(salt), hashed):
            raise HTTPException(401, "wrong name or password")
        return {"token": sessions.issue(login.username)}

    return service
