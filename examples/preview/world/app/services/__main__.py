"""Runs the three services in one process, each on a port of its own."""

import os
import socket

import uvicorn
from shared.auth import Sessions
from starlette.types import Receive, Scope, Send

from services import auth, posts, profiles

sessions = Sessions(os.environ["TOKEN_SECRET"])
by_port = {8001: auth.create(sessions), 8002: posts.create(sessions), 8003: profiles.create(sessions)}


async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
    await by_port[scope["server"][1]](scope, receive, send)


server = uvicorn.Server(uvicorn.Config(dispatch, lifespan="off", access_log=False, timeout_graceful_shutdown=1))
server.run([socket.create_server(("", port)) for port in by_port])
