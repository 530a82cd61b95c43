#!/bin/bash
# Starts 200 servers, and then kills some of Sedge's own processes in each. It has pid and network namespaces of its own.
mkdir tree
for n in {1..200}; do
    sedge exec --detach --name "n$n" --cow tree --memory 64M --publish $((20000 + n)):8080 -- \
        sh -c "cd $PWD/tree; echo $n >n; busybox httpd -p 8080; exec sleep infinity" >/dev/null
done
for n in {1..200}; do
    await curl -f "http://127.0.0.1:$((20000 + n))/n"
    [[ $(curl -s "http://127.0.0.1:$((20000 + n))/n") == "$n" ]] && echo "$n"
done >answers
mapfile -t firsts < <(sedge ps | awk '$3 == 2 { print $4 }')
echo "${#firsts[@]} run, $(wc -l <answers) answer"

parent() { awk '/^PPid/ { print $2 }' "/proc/$1/status"; }
RANDOM=1
for first in "${firsts[@]}"; do
    reaper=$(parent "$first")
    supervisor=$(parent "$reaper")
    read -r _ usher _ <"/proc/$reaper/task/$reaper/children" || true
    own=("$(parent "$supervisor")" "$supervisor" "$reaper" "$usher") victims=()
    choice=$((RANDOM % 15 + 1))
    for index in {0..3}; do
        ((choice >> index & 1)) && victims+=("${own[index]}")
    done
    kill -KILL "${victims[@]}" 2>/dev/null || true
done

living() { pgrep --runstates D,R,S,T -x 'sedge|sleep|busybox|exe' | wc -l; }
for _ in {1..200}; do
    (($(living))) || break
    read -rt 0.1 <> <(:) || true
done
sedge ps --all >/dev/null
echo "left: $(living) processes, $(ss -Hltn | wc -l) ports, $(find run -mindepth 2 | wc -l) files"
