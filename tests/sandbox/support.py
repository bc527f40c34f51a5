"""Waiting for the processes of a sandbox to end."""

import time

import psutil


def survivors(processes):
    deadline = time.monotonic() + 20
    while (alive := [p for p in processes if is_alive(p)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    return alive


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
