"""The gateway's routes."""

import httpx
from fastapi import FastAPI, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, Counter, generate_latest
from shared.auth import Sessions

from gateway import upstreams
from gateway.settings import Settings

NAME = "bleater-gateway"
VERSION = "1.4.0"
FORWARDED_HEADERS = ("authorization", "content-type")

settings = Settings()  # type: ignore[call-arg]
sessions = Sessions(settings.jwt_secret.get_secret_value())
services = upstreams.connect(settings, sessions)
forwarded = Counter("gateway_requests", "Requests passed to a service", ["service", "status"])
app = FastAPI(title=NAME, version=VERSION)


async def ask(service: str, method: str, url: str, headers: dict[str, str], body: bytes) -> httpx.Response:
    try:
        return await services[service].request(method, url, headers=headers, content=body)
    except httpx.TransportError as error:
        raise HTTPException(502, f"the {service} service does not answer") from error


@app.get("/health")
async def health() -> dict[str, str]:
    for service in services:
        if not (await ask(service, "GET", "/health", {}, b"")).is_success:
            raise HTTPException(503, f"the {service} service is unwell")
    return {"status": "ok"}


@app.get("/info")
async def info() -> dict[str, object]:
    return {
        "name": NAME,
        "version": VERSION,
        "environment": settings.environment,
        "pr": settings.pr_number,
        "commit": settings.commit_sha,
        "services": sorted(services),
    }


@app.get("/metrics")
async def metrics() -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


async def forward(request: Request) -> Response:
    service = request.url.path.split("/")[1]
    headers = {name: request.headers[name] for name in FORWARDED_HEADERS if name in request.headers}
    url = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    answer = await ask(service, request.method, url, headers, await request.body())
    forwarded.labels(service, answer.status_code).inc()
    return Response(answer.content, answer.status_code, media_type=answer.headers.get("content-type"))


for prefix in services:
    for route in (f"/{prefix}", f"/{prefix}/{{rest:path}}"):
        app.add_route(route, forward, methods=["GET", "POST", "PUT", "DELETE"])
