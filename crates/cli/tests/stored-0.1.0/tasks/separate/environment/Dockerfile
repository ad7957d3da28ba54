FROM sample:1
WORKDIR /app
COPY enter.sh /enter.sh
HEALTHCHECK --interval=1s CMD test -e /tmp/entered
ENTRYPOINT ["/enter.sh"]
