FROM python:3.11-slim-bookworm
WORKDIR /app
RUN pip download --no-cache-dir --no-deps --no-binary :all: --no-build-isolation --dest /tmp/release inflection==0.3.1 \
 && cd /tmp/release \
 && echo "18ea7fb7a7d152853386523def08736aa8c32636b047ade55f7578c4edeb16ca  inflection-0.3.1.tar.gz" | sha256sum --check \
 && tar -xf inflection-0.3.1.tar.gz -C /app --strip-components=1 --no-same-owner \
    inflection-0.3.1/inflection.py inflection-0.3.1/README.rst inflection-0.3.1/LICENSE \
 && rm -r /tmp/release
