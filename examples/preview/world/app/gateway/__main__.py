"""Starts the gateway."""

import uvicorn

from gateway.main import app, settings

uvicorn.run(app, host="0.0.0.0", port=settings.port, access_log=False, timeout_graceful_shutdown=2)
