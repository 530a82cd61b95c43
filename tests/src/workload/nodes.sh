#!/bin/bash
# Runs two commands as the machines node0 and node1, which a veth pair joins and which have no route
# to anything else: nodes.sh PRIVATE_DIR AWAITED COMMAND0 COMMAND1
#
# It starts privileged, in mount, network and pid namespaces of its own. It waits for node0, and for
# node1 too if AWAITED is "both". Each node gets a tmpfs on /dev/shm and on PRIVATE_DIR.
set -euo pipefail
private=$1 awaited=$2 commands=("${@:3}")

mount -t tmpfs tmpfs /run
printf '%s\n' '127.0.0.1 localhost' '10.0.0.1 node0' '10.0.0.2 node1' >/run/hosts
printf '%s: files\n' passwd group hosts >/run/nsswitch.conf
: >/run/resolv.conf
for file in hosts nsswitch.conf resolv.conf; do
    [[ ! -e /etc/$file ]] || mount --bind "/run/$file" "/etc/$file"
done

ip netns add node0
ip netns add node1
ip link add eth0 netns node0 type veth peer name eth0 netns node1
for n in 0 1; do
    # An IPv6 address would appear while the job runs.
    printf '%s\n' 'link set eth0 addrgenmode none' "address add 10.0.0.$((n + 1))/24 dev eth0" \
        'link set lo up' 'link set eth0 up' | ip -netns "node$n" -batch -
done
# A link counts as running up to a second later, and until then PyTorch falls back on loopback.
for n in 0 1; do
    until [[ $(ip -netns "node$n" -brief link show eth0) == *' UP '* ]]; do sleep 0.01; done
done

pids=()
for n in 0 1; do
    # A shell stays as pid 1, since many programs refuse to be.
    nsenter --net="/run/netns/node$n" unshare --uts --ipc --pid --mount-proc --kill-child bash -ec "
        hostname node$n
        mount -t tmpfs tmpfs /dev/shm
        mount -t tmpfs tmpfs ${private@Q}
        ${commands[n]}
        exit" &
    pids+=($!)
done
# Whichever node fails first ends the job.
wait -n -p first
[[ $first == "${pids[0]}" ]] || wait "${pids[0]}"
[[ $first == "${pids[1]}" || $awaited != both ]] || wait "${pids[1]}"

for n in 0 1; do
    refused=$(NSTAT_HISTORY=/run/nstat nsenter --net="/run/netns/node$n" nstat --ignore --noupdate \
        IpOutNoRoutes | tail -n +2)
    [[ -z $refused ]] || { echo "node$n tried to reach an address outside the cluster: $refused" >&2 && exit 1; }
done
