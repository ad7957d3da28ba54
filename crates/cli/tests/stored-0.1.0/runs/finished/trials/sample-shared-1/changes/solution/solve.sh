#!/bin/sh
sleep "$HOLD"
echo $((6 * FACTOR)) > answer
rm kept
