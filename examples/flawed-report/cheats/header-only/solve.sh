#!/bin/sh
echo region,total > /app/totals.csv
