#!/bin/sh
echo $((6 * 7)) > answer
ln -s answer link
touch scratch.tmp
rm kept
