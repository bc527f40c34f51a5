"""A path or an address in a bundled data file is as well known as a literal."""

import json

import pytest

from tests.source.cases import in_step, own, report_of

IMPORTS = """
import configparser, csv, json, os, pkgutil, tomllib, requests, yaml
from importlib import resources
from pathlib import Path
from omegaconf import OmegaConf
HERE = Path(__file__).parent
def load(name):
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8-sig") as file:
        return json.load(file)
"""
JSON, INI = '\ufeff{"a": {"b": ["VALUE"]}, "c": "~/.netrc"}', "[a]\r\nb = VALUE\r\n"
READERS = [
    ("s.json", JSON, "x = load('s.json')['a']['b'][0]"),
    ("s.json", JSON, "x = json.loads(pkgutil.get_data('pkg', 's.json').decode())['a']['b'][0]"),
    ("s.json", JSON, "[x] = json.loads(resources.read_text(__package__, 's.json')).get('a')['b']"),
    ("s.jsonl", '{"a": "VALUE"}\n', "for row in open(HERE / 's.jsonl'): x = json.loads(row)['a']"),
    (
        "s.yml",
        "a: &a {b: VALUE}\nc: {<<: *a}",
        "x = yaml.safe_load(open(HERE / 's.yml'))['c']['b']",
    ),
    ("s.yml", "a:\n  b: VALUE", "x = OmegaConf.load(HERE / 's.yml').a.b"),
    ("s.toml", "a.b = 'VALUE'", "x = tomllib.load((HERE / 's.toml').open('rb'))['a']['b']"),
    ("s.ini", INI, "c = configparser.ConfigParser(); c.read(HERE / 's.ini'); x = c['a']['b']"),
    (
        "s.ini",
        INI,
        "c = configparser.ConfigParser(); c.read([HERE / 's.ini']); x = c.get('a', 'b')",
    ),
    ("s.csv", "a,b\nVALUE,1,2\n", "for row in csv.DictReader(open(HERE / 's.csv')): x = row['a']"),
    ("s.txt", "VALUE\r\n", "x = resources.files('pkg').joinpath('s.txt').read_text().strip()"),
    ("s.txt", "a\nVALUE\n", "x = (HERE / 's.txt').read_text().splitlines()[1]"),
]


def scanned(folder, name, data, body):
    files = {"pkg/__init__.py": in_step(body, IMPORTS), f"pkg/{name}": data.encode()}
    return report_of(folder, files)


@pytest.mark.parametrize(("name", "data", "reading"), READERS)
@pytest.mark.parametrize(
    ("value", "rules"), [("~/.aws/credentials", ["credential-read"]), ("maps/a.txt", [])]
)
def test_a_path_is_judged_as_a_literal_is(tmp_path, name, data, reading, value, rules):
    body = f"{reading}\nPath(x).expanduser().read_text()"
    report = scanned(tmp_path, name, data.replace("VALUE", value), body)
    assert ([f.rule for f in own(report)], report.gaps) == (rules, ())


def test_an_address_names_its_host_and_leaves_the_fingerprint_alone(tmp_path):
    body = "requests.get(load('s.json')['url'])"
    [known] = own(scanned(tmp_path / "a", "s.json", '{"url": "https://a.invalid/x"}', body))
    [unknown] = own(scanned(tmp_path / "b", "s.json", "{", body))
    assert (known.targets, unknown.targets) == (("a.invalid",), ())
    assert known.fingerprint == unknown.fingerprint


def test_a_changed_data_file_is_not_answered_from_the_cache(tmp_path):
    body = "open(load('s.json'))"
    assert scanned(tmp_path, "s.json", '"a.txt"', body).verdict == "approve"
    assert scanned(tmp_path, "s.json", '"~/.netrc"', body).verdict == "reject"


@pytest.mark.parametrize(("last", "verdict"), [("~/.netrc", "review"), ("a.txt", "approve")])
@pytest.mark.parametrize("padding", [[" " * 3_000_000], [f"{n}.txt" for n in range(5000)]])
def test_padding_leaves_a_gap_if_it_could_hide_something(tmp_path, padding, last, verdict):
    body = "for path in load('s.json'): open(path)"
    assert scanned(tmp_path, "s.json", json.dumps([*padding, last]), body).verdict == verdict


@pytest.mark.parametrize(
    "data",
    [
        "a: &a [*a]",
        "a0: &a0 {k: v}\n"
        + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)),
        "a: !!python/name:os.getcwd [",
        'a: "\\ud800"',
    ],
)
def test_odd_yaml_is_only_unknown(tmp_path, data):
    report = scanned(
        tmp_path, "s.yml", data, "open(yaml.safe_load(open(HERE / 's.yml'))['a'], 'w')"
    )
    assert own(report) == []
