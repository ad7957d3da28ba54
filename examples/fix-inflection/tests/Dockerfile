FROM python:3.11-slim-bookworm
RUN pip install --no-cache-dir pytest==8.4.1
WORKDIR /tests
# Only the tests are kept. If the fixed module stayed, a submission could import it.
RUN pip download --no-cache-dir --no-deps --no-binary :all: --no-build-isolation --dest /tmp/release inflection==0.4.0 \
 && cd /tmp/release \
 && echo "32a5c3341d9583ec319548b9015b7fbdf8c429cbcb575d326c33ae3a0e90d52c  inflection-0.4.0.tar.gz" | sha256sum --check \
 && tar -xf inflection-0.4.0.tar.gz -C /tests --strip-components=1 --no-same-owner inflection-0.4.0/test_inflection.py \
 && rm -r /tmp/release
COPY test.sh sealed_pytest.py ./
