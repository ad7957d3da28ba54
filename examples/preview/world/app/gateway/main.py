"""The gateway's routes."""

import httpx
from fastapi import FastAPI, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, Counter, generate_latest
from shared.auth import Sessions

from gateway.settings import Settings

NAME = "social-gateway"
FORWARDED_HEADERS = ("authorization", "content-type")

settings = Settings()  # type: ignore[call-arg, unused-ignore]
sessions = Sessions(settings.token_secret.get_secret_value())
services = {"auth": settings.auth_url, "posts": settings.post_url, "profiles": settings.profile_url}
client = httpx.AsyncClient(timeout=10)
forwarded = Counter("gateway_requests", "Requests passed to a service", ["service", "status"])
app = FastAPI(title=NAME)


@app.get("/health")
async def health() -> dict[str, str]:
    return {"status": "ok"}


@app.get("/info")
async def info() -> dict[str, object]:
    return {"name": NAME, "pull_request": settings.pull_request, "commit": settings.commit}


@app.get("/metrics")
async def metrics() -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


async def forward(request: Request) -> Response:
    path = request.url.path.removeprefix("/api")
    service = path.split("/")[1]
    if request.method != "GET" and service != "auth":
        sessions.user(request)
    try:
        answer = await client.request(
            request.method,
            services[service].rstrip("/") + path,
            params=request.url.query,
            headers={name: request.headers[name] for name in FORWARDED_HEADERS if name in request.headers},
            content=await request.body(),
        )
    except httpx.TransportError as error:
        raise HTTPException(502, f"the {service} service does not answer") from error
    forwarded.labels(service, answer.status_code).inc()
    return Response(answer.content, answer.status_code, media_type=answer.headers.get("content-type"))


for prefix in services:
    for route in (f"/api/{prefix}", f"/api/{prefix}/{{rest:path}}"):
        app.add_route(route, forward, methods=["GET", "POST", "PUT"])
