#!/bin/sh
touch /tmp/entered
exec "$@"
