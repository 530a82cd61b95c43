#!/bin/bash
# A tmux server with two panes, each a shell on a pseudo-terminal.
set -euo pipefail
export LC_ALL=C.UTF-8 SHELL=/bin/sh
work=$(mktemp -d)
tmux() { command tmux -S "$work/socket" -f /dev/null "$@"; }
trap 'tmux kill-server; rm -rf "$work"' EXIT
await() { until tmux capture-pane -p | grep -o "$1"; do sleep 0.1; done; }

tmux new-session -d -x 81 -y 24 sh -i \; set status off
tmux send-keys "expr 6 \\* 7000" Enter
await 42000
tmux resize-window -x 81 -y 24 \; split-window -h sh -i
tmux send-keys "stty size | sed 's/^/size /'" Enter
await 'size [0-9][0-9]* [0-9]*'
tmux send-keys "exec cat" Enter
until [[ $(tmux display -p '#{pane_current_command}') == cat ]]; do sleep 0.1; done
tmux list-panes -F '#{pane_index} #{pane_width} #{pane_current_command}'
tmux send-keys C-c
until [[ $(tmux display -p '#{window_panes}') == 1 ]]; do sleep 0.1; done
echo "Ctrl-C closed the pane"
