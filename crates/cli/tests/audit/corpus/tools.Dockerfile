# Tag: corpus:tools
FROM corpus:base
RUN apt-get update \
 && apt-get install -y --no-install-recommends nodejs npm cargo \
 && rm -rf /var/lib/apt/lists/*
