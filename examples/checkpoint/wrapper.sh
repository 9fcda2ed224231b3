#!/bin/bash
# An ordinary wrapper, which knows nothing of signals.
set -e
trap 'echo "the wrapper ends"' EXIT
./simulate.py "$@"
