"""What every service starts from."""

from fastapi import FastAPI


def new_service(name: str) -> FastAPI:
    service = FastAPI(title=name, openapi_url=None)

    @service.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    return service
