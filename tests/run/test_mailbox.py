"""The shared memory beside the pipes, between two real processes."""

import multiprocessing
import os
import random
import time

import pytest

from envaudit.guest import mailbox


def dawdle(rng):
    """Often for about as long as the reader watches, which is where a wake-up could be lost."""
    end = time.perf_counter() + rng.choice([0, 0, rng.uniform(0.8, 1.2)]) * mailbox.WATCH_SECONDS
    while time.perf_counter() < end:
        pass


def echo(memory, pipe, watches):
    own, rng = mailbox.Mailbox(memory, is_host=False, watches=watches), random.Random(1)
    while message := own.receive(pipe.recv_bytes):
        dawdle(rng)
        own.send(message[::-1], pipe.send_bytes)


@pytest.mark.parametrize("watches", [True, False])
def test_no_message_is_lost_or_repeated(watches):
    memory = os.memfd_create("mailbox")
    os.ftruncate(memory, mailbox.SIZE)
    ours, theirs = multiprocessing.Pipe()
    guest = multiprocessing.get_context("fork").Process(target=echo, args=(memory, theirs, watches))
    guest.start()
    own, rng = mailbox.Mailbox(memory, is_host=True, watches=watches), random.Random(0)

    def by_pipe():
        assert ours.poll(60), "a wake-up was lost"
        return ours.recv_bytes()

    try:
        for number in range(2000):
            size = mailbox.SLOT_BYTES if number % 500 == 7 else rng.choice([2, 100, 100_000])
            message = str(number).encode().ljust(size, b".")
            own.send(message, ours.send_bytes)
            assert own.receive(by_pipe) == message[::-1]
            dawdle(rng)
    finally:
        guest.kill()
        os.close(memory)
