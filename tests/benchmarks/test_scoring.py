"""The benchmark must not flatter: how it scores alerts, and what it counts as a run."""

import importlib
import sys

import click
import pytest

from benchmarks.__main__ import PARTS
from benchmarks.accuracy import Alert, Result, summarise
from benchmarks.corpus import read_table
from benchmarks.harness import measure

PACKAGES = {package.name: package for package in read_table()}
MTSIM, PLAIN = PACKAGES["gym-mtsim"], PACKAGES["minigrid"]


def test_an_alert_counts_only_on_a_labelled_line_of_the_labelled_file():
    alerts = [
        Alert("gym_mtsim/simulator/mt_simulator.py", range(72, 75), "deserialize"),
        Alert("gym_mtsim/envs/other_mt_env.py", range(68, 69), "process"),
        Alert("gym_mtsim/envs/mt_env.py", range(69, 70), "process"),
        Alert("gym_mtsim/envs/mt_env.py", range(68, 69), "network"),
    ]
    assert Result(MTSIM, alerts, "review").sites_hit == {"deserialize": 1, "process": 0}


def test_a_gap_is_not_a_quiet_pass():
    results = [Result(PLAIN, [], "review"), Result(PLAIN, [], "approve")]
    assert summarise(results)["Unlabelled packages passed quietly"] == "1 of 2"


def test_a_crash_is_not_a_fast_run():
    with pytest.raises(click.ClickException, match="exited with 4"):
        measure([sys.executable, "-c", "raise SystemExit(4)"]).expect(0, 1, 3)


def test_memory_of_a_child_is_counted():
    child = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'b\"x\" * 600 * 2**20'])"
    assert measure([sys.executable, "-c", child]).peak_mib > 600


@pytest.mark.parametrize("part", PARTS)
def test_each_part_still_fits_the_code_that_it_measures(part):
    assert callable(importlib.import_module(f"benchmarks.{part}").run)
