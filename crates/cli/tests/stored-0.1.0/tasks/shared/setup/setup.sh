#!/bin/sh
touch /tmp/set-up
