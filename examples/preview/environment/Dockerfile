# rattler is conda's own client library. These programs need none of the packages that conda would add to them.
FROM python:3.11-slim-bookworm AS conda
RUN pip install --no-cache-dir py-rattler==0.30.0
RUN python3 -c 'import asyncio, rattler, sys; \
found = asyncio.run(rattler.solve(["conda-forge"], sys.argv[1:], virtual_packages=rattler.VirtualPackage.detect())); \
named = [one for one in found if f"{one.name.normalized}={one.version}" in sys.argv]; \
asyncio.run(rattler.install(named, "/conda", show_progress=False))' kubernetes-client=1.34.3 crane=0.21.6

FROM python:3.11-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends curl git jq && rm -rf /var/lib/apt/lists/*
COPY --from=conda /conda/bin/kubectl /conda/bin/crane /usr/local/bin/
WORKDIR /work
