#!/bin/sh
echo 42 | tee /app/answer
rm /app/kept
