#!/usr/bin/env bash
# A worker's side of remote.py. From the top of a checkout:
#   worker.sh STATE start DIGEST COMMAND...   runs COMMAND, detached, unless something is running; prints its digest
#   worker.sh STATE look OFFSET SECONDS       waits up to SECONDS for its end; prints status, digest and log
#   worker.sh STATE stop SECONDS [for-good]   sends SIGTERM, and SIGKILL after SECONDS
# The job holds a lock for as long as it lives. Unlike a process number, that is true after a reboot too.
set -euo pipefail
state=$1 verb=$2
shift 2

ends_within() { flock --shared --timeout "$1" "$state/lock" true; }

case $verb in
  start)
    exec 9> "$state/lock"
    flock --timeout 1 9 || { echo "$(< "$state/digest")"; exit 0; }
    rm -f "$state/status" "$state/stopped"
    [[ ! -f $state/log ]] || mv "$state/log" "$state/log.previous"
    echo "$1" > "$state/digest"
    : > "$state/log"
    setsid bash "$0" "$state" keep "${@:2}" < /dev/null >> "$state/log" 2>&1 &
    echo $! > "$state/group"
    echo "$1"
    ;;
  keep)
    trap : TERM # outlive the command, to record how it ended
    status=0
    "$@" || status=$?
    echo $status > "$state/status"
    ;;
  look)
    [[ -f $state/digest ]] || exit 0
    if ! ends_within "$2"; then
      status=running
    elif [[ -f $state/stopped ]]; then
      status=stopped
    elif [[ -s $state/status ]]; then
      status=$(< "$state/status")
    else
      status=vanished
    fi
    echo "$status $(< "$state/digest")"
    tail -c "+$(($1 + 1))" "$state/log"
    ;;
  stop)
    [[ -f $state/digest ]] && ! ends_within 0 || exit 0
    [[ $# == 1 ]] || : > "$state/stopped"
    kill -TERM -- "-$(< "$state/group")" || true
    ends_within "$1" || kill -KILL -- "-$(< "$state/group")" || true
    ends_within 30
    ;;
esac
