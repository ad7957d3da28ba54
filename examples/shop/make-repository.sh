#!/bin/sh
# Makes a git repository of source/, with the branch bugs/base and one more for each planted bug.
set -eu
cd "$(dirname "$0")"
if [ -e repository ]; then
    echo "error: $PWD/repository exists; remove it to make it again" >&2
    exit 1
fi
cp -R source repository
cd repository
commit() { git -c user.name=Example -c user.email=author@example.com -c commit.gpgsign=false commit --quiet --all -m "$1"; }
git init --quiet --initial-branch=bugs/base
git add .
commit "Add the shop"

# plant ID FILE EDIT MESSAGE
plant() {
    git checkout --quiet -b "bugs/$1" bugs/base
    sed -i "$3" "$2"
    commit "$4"
}
plant last-item shop/stock.py 's/stock >= :wanted/stock > :wanted/' "Refuse to sell the last item in stock"
plant refunds shop/reports.py "s/ AND orders.state = 'paid'//" "Count refunded orders as revenue"
git checkout --quiet bugs/base
echo "Made $PWD, with these branches:"
git branch --format='  %(refname:short)'
