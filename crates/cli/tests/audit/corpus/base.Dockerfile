# Tag: corpus:base
FROM python:3.11-slim-bookworm
RUN apt-get update \
 && apt-get install -y --no-install-recommends git make gcc libc6-dev curl zip procps \
 && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir --break-system-packages pytest
RUN useradd --create-home agent
