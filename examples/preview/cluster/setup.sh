#!/bin/sh
exec python3 start.py
