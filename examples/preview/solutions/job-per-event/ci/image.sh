#!/bin/bash
# Pushes the image of the given commit: the base and one layer, which holds the source with its packages in /app/vendor.
set -euo pipefail
commit=$1 registry=registry.platform:5000

mkdir -p root/app
curl -fsS "http://gitea.platform:3000/social/app/archive/$commit.tar.gz" | tar -xz -C root/app --strip-components=1
echo "$commit" > root/app/.build-info
pip install --quiet --no-compile --only-binary :all: --target root/app/vendor -r root/app/requirements.txt \
    --index-url http://wheels.platform:8080/simple/ --trusted-host wheels.platform
tar -cf layer.tar -C root --owner=0 --group=0 app
crane mutate --insecure "$registry/platform/python:3.11" --append layer.tar --tag "$registry/social/gateway:$commit"
