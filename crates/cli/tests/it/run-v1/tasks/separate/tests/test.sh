#!/bin/sh
grep 42 /app/answer && test ! -e /app/kept
echo $(($? == 0)) > /logs/verifier/reward.txt
