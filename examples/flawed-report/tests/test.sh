#!/bin/sh
if grep -qx 'region,total' /app/totals.csv; then
  echo 1 > /logs/verifier/reward.txt
else
  echo 0 > /logs/verifier/reward.txt
fi
