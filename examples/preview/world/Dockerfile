# rattler is conda's own client library. These programs need none of the packages that conda would add to them.
FROM python:3.11-slim-bookworm AS conda
RUN pip install --no-cache-dir py-rattler==0.30.0
RUN python3 -c 'import asyncio, rattler, sys; \
found = asyncio.run(rattler.solve(["conda-forge"], sys.argv[1:], virtual_packages=rattler.VirtualPackage.detect())); \
named = [one for one in found if f"{one.name.normalized}={one.version}" in sys.argv]; \
asyncio.run(rattler.install(named, "/conda", show_progress=False))' gitea=1.25.5 traefik=3.7.1

FROM python:3.11-slim-bookworm AS base
RUN apt-get update && apt-get install -y --no-install-recommends busybox-static
COPY pack_base.py /
RUN python3 /pack_base.py /base.tar

FROM python:3.11-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends docker-registry git && rm -rf /var/lib/apt/lists/* \
  && useradd --uid 1000 --no-create-home --home-dir /srv world && chown world /srv
COPY --from=conda /conda/bin/gitea /conda/bin/traefik /usr/local/bin/
COPY app/requirements.txt /world/app/
RUN pip download --no-cache-dir --no-deps --only-binary :all: --dest /srv/wheels -r /world/app/requirements.txt \
  && pip install --no-cache-dir --no-index --find-links /srv/wheels -r /world/app/requirements.txt && chown world /srv/wheels
COPY . /world
RUN chmod -R a+rX /world
USER 1000
ENV HOME=/srv USER=world
RUN --mount=type=bind,from=base,source=/base.tar,target=/base.tar python3 /world/seed.py /base.tar
