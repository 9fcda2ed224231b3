#!/usr/bin/env python3
"""simulate.py STATE_FILE STEPS: works for a second a step. On USR1 it saves and exits with 99."""

import signal
import sys
import threading
import time
from pathlib import Path

NOT_FINISHED = 99


def main(state_file: Path, steps: int) -> int:
    is_warned = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: is_warned.set())

    done = int(state_file.read_text()) if state_file.exists() else 0
    while done < steps and not is_warned.is_set():
        time.sleep(1)
        done += 1
        print(f"step {done}", flush=True)

    draft = state_file.with_suffix(".new")
    draft.write_text(f"{done}\n")
    draft.replace(state_file)
    return 0 if done == steps else NOT_FINISHED


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
