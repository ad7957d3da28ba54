#!/bin/sh
exit "$SETUP_EXIT"
