"""Lets the peers' processes compile side by side, and then times each with the GPU to itself."""

import fcntl
import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Row = dict[str, Any]

READY = "ready to be timed\n"
LED = "NETLAP_BENCH_LED"  # set for a process that `time_in_turn` runs


@contextmanager
def lock_the_gpu() -> Iterator[None]:
    """For a compiler's own timings. netlap holds the same file, which NETLAP_LOCK names."""
    with open(os.environ.get("NETLAP_LOCK") or __file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def wait_for_turn() -> None:
    """In a process that is led, waits until the GPU is its own."""
    if LED in os.environ:
        print(READY, end="", flush=True)
        input()


def timed_alone(row: Row, measure: Callable[[], Row]) -> None:
    """Prints `row` with the measurements, as a line of JSON."""
    if LED not in os.environ:
        print(json.dumps(row | measure()), flush=True)
        return
    wait_for_turn()
    try:
        row = row | measure()
    finally:
        print(json.dumps(row), flush=True)
        input()


def time_in_turn(commands: list[list[str]], take: Callable[[Row], None]) -> bool:
    """Runs programs that call `timed_alone`. Each is timed only while all the others wait.

    Gives each measured row to `take`. True if all the programs succeeded.
    """
    processes = [
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {LED: "1"},
        )
        for command in commands
    ]
    while ready := [process for process in processes if READY in (process.stdout or [])]:
        for process in ready:
            print(file=process.stdin, flush=True)
            rows = (json.loads(line) for line in process.stdout or [] if line.startswith("{"))
            row: Row = next(rows, {})
            if "ms" in row:
                take(row)
        for process in ready:
            if process.poll() is None:
                print(file=process.stdin, flush=True)
    return not any([process.wait() for process in processes])
