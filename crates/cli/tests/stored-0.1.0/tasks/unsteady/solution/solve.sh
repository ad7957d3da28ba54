#!/bin/sh
echo $((6 * 7)) > /app/answer
