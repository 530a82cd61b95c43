#!/bin/bash
# Names and dates are fixed, so the commit ids are the same on every run.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export HOME=$work GIT_CONFIG_NOSYSTEM=1
export GIT_AUTHOR_DATE='2020-01-01T00:00:00Z' GIT_COMMITTER_DATE='2020-01-01T00:00:00Z'
git config --global user.name Example
git config --global user.email example@example.invalid

git init -q -b main origin
cd origin
for n in {1..10}; do
    seq "$n" 2000 >"file$n"
    git add .
    git commit -qm "Add file $n"
done
git switch -qc topic HEAD~3
ln -s file1 link
git add link
git commit -qm "Add a link"
git switch -q main
git merge -q --no-edit topic
git gc -q

git clone -q "file://$work/origin" ../clone
cd ../clone
git fsck --strict
echo changed >>file2
git status --short
git log --graph --format='%h %s' -n 4
