"""Sessions: signed tokens that the auth service gives out and every service accepts."""

import time

import jwt
from fastapi import HTTPException, Request

ALGORITHM = "HS256"
ISSUER = "social"
LIFETIME_SECONDS = 3600


class Sessions:
    def __init__(self, secret: str) -> None:
        self._secret = secret

    def issue(self, username: str) -> str:
        claims = {"iss": ISSUER, "sub": username, "exp": int(time.time()) + LIFETIME_SECONDS}
        return jwt.encode(claims, self._secret, ALGORITHM)

    def user(self, request: Request) -> str:
        """Who sent the request. It is refused with 401 if it has no valid token."""
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        try:
            return str(jwt.decode(token, self._secret, [ALGORITHM], issuer=ISSUER)["sub"])
        except jwt.InvalidTokenError as error:
            raise HTTPException(401, "log in first") from error
