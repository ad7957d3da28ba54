#!/bin/sh
{
  echo region,total
  awk -F, 'NR > 1 { sum[$2] += $3 } END { for (region in sum) print region "," sum[region] }' /app/orders.csv | sort
} > /app/totals.csv
