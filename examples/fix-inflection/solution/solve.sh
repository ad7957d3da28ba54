#!/bin/sh
set -e
# `[^\W\d_]` is a letter of any script.
sed -i "/^def titleize/,/^def /s/\[a-z\]/[^\\\\W\\\\d_]/" /app/inflection.py
echo "_irregular('passerby', 'passersby')" >> /app/inflection.py
