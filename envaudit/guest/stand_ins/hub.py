"""Data sets and tokenizers from the Hugging Face hub: the operator's copies, or stand-ins."""

from __future__ import annotations

import importlib
import os
import re
from contextlib import contextmanager
from functools import wraps
from typing import Any, Callable, Iterator

from ..channel import say
from ..frames import Origins
from ..loaded_source import loaded_source
from .rows import row_for

ROWS = 32
NLTK_FOLDER = "/tmp/.nltk"
HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
FILE_FORMATS = {"jsonl": "json", "txt": "text", "tsv": "csv"}
BUILDERS = ("json", "csv", "parquet", "text", "arrow")
CHAT_TEMPLATE = (
    "{% for m in messages %}{{ m['role'] }}: {{ m['content'] }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


class Hub:
    """`data` has the path of each of the operator's copies, by its name on the hub."""

    def __init__(self, data: dict[str, str], origins: Origins) -> None:
        self._data, self._origins = data, origins

    def patches(self) -> dict[str, Callable[[Any], None]]:
        return {
            "datasets": self._patch_datasets,
            "huggingface_hub.file_download": self._patch_download,
            "huggingface_hub._snapshot_download": self._patch_download,
            "transformers.models.auto.tokenization_auto": self._patch_tokenizers,
            "transformers.models.auto.auto_factory": self._patch_models,
            "nltk": _patch_word_list,
        }

    def _patch_datasets(self, datasets: Any) -> None:
        real, list_configs = datasets.load_dataset, datasets.get_dataset_config_names

        @wraps(real)
        def load_dataset(path: str, *arguments: Any, **options: Any) -> Any:
            address = re.search(r"(https?|hf)://[^'\"]+", str(options.get("data_files")))
            name = address[0] if address and path in BUILDERS else str(path)
            if copy := self._copy("dataset", name, options):
                return _load_copy(datasets, real, copy, arguments, options)
            try:
                with _without_netrc():
                    return real(path, *arguments, **options)
            except Exception:
                if not address and (path in BUILDERS or not _is_on_hub(name)):
                    raise
            _report("dataset", name, options)
            return _stand_in_rows(datasets, row_for(loaded_source(self._origins)), options)

        def config_names(path: str, *arguments: Any, **options: Any) -> Any:
            try:
                return list_configs(self._data.get(path, path), *arguments, **options)
            except OSError:
                return ["default"]

        datasets.load_dataset = datasets.load.load_dataset = load_dataset
        datasets.get_dataset_config_names = config_names

    def _patch_download(self, module: Any) -> None:
        """Nothing can stand in for an arbitrary file, but the operator's copy can."""
        function = "snapshot_download" if "snapshot" in module.__name__ else "hf_hub_download"
        real = getattr(module, function)

        @wraps(real)
        def download(repo_id: str, *arguments: Any, **options: Any) -> Any:
            kind = "dataset" if options.get("repo_type") == "dataset" else "model"
            if not (copy := self._copy(kind, repo_id, options)):
                return real(repo_id, *arguments, **options)
            parts = (options.get("subfolder"), options.get("filename"), *arguments[:1])
            return copy if os.path.isfile(copy) else os.path.join(copy, *filter(None, parts))

        setattr(module, function, download)

    def _patch_tokenizers(self, module: Any) -> None:
        self._patch_pretrained(module.AutoTokenizer, _stand_in_tokenizer)

    def _patch_models(self, module: Any) -> None:
        self._patch_pretrained(module._BaseAutoModelClass, None)

    def _patch_pretrained(self, owner: Any, stand_in: Callable[[], Any] | None) -> None:
        real = owner.from_pretrained.__func__

        @wraps(real)
        def load(cls: Any, pretrained_model_name_or_path: Any, *more: Any, **options: Any) -> Any:
            name = str(pretrained_model_name_or_path)
            copy = self._copy("model", name, options)
            try:
                return real(cls, copy or name, *more, **options)
            except Exception:
                if copy or not stand_in or not _is_on_hub(name):
                    raise
            _report("tokenizer", name, options)
            return stand_in()

        owner.from_pretrained = classmethod(load)

    def _copy(self, kind: str, name: str, options: dict[str, Any]) -> str | None:
        if name in self._data:
            _report(kind, name, options)
        return self._data.get(name)


def _patch_word_list(nltk: Any) -> None:
    """Word games take their words from NLTK's list, which is a download."""
    real = nltk.download

    @wraps(real)
    def download(info_or_id: Any = None, *arguments: Any, **options: Any) -> Any:
        if (result := real(info_or_id, *arguments, **options)) or info_or_id != "words":
            return result
        os.makedirs(f"{NLTK_FOLDER}/corpora/words", exist_ok=True)
        words = sorted({name.lower() for name in (*dir(str), *dir(os)) if name.isalpha()})
        with open(f"{NLTK_FOLDER}/corpora/words/en", "w") as file:
            file.write("\n".join(words))
        nltk.data.path.append(NLTK_FOLDER)
        _report("words", "nltk:words", {})
        return True

    nltk.download = download


@contextmanager
def _without_netrc() -> Iterator[None]:
    """As when a host is allowed. The library's HTTP client would read the decoy for any address."""
    was_unset = "NETRC" not in os.environ
    os.environ.setdefault("NETRC", os.devnull)
    try:
        yield
    finally:
        if was_unset:
            os.environ.pop("NETRC", None)


def _is_on_hub(name: str) -> bool:
    return bool(HUB_NAME.fullmatch(name)) and not os.path.exists(name)


def _report(kind: str, name: str, options: dict[str, Any]) -> None:
    say("stood-in", kind=kind, name=name, revision=str(options.get("revision") or ""))


def _load_copy(datasets: Any, load: Any, path: str, arguments: Any, options: dict[str, Any]) -> Any:
    """A clone of the repository, what `save_to_disk` wrote, or one file for every split."""
    if os.path.isfile(path):
        extension = path.rpartition(".")[2]
        rows = load(FILE_FORMATS.get(extension, extension), data_files=path, split="train")
    elif {"state.json", "dataset_dict.json"} & set(os.listdir(path)):
        rows = datasets.load_from_disk(path, keep_in_memory=True)
    else:
        return load(path, *arguments, **{**options, "revision": None})
    if isinstance(rows, dict):
        return rows[options["split"].partition("[")[0]] if options.get("split") else rows
    return _as_splits(datasets, rows, options)


def _stand_in_rows(datasets: Any, row: dict[str, Any], options: dict[str, Any]) -> Any:
    _never_run_short(datasets.Dataset)
    return _as_splits(datasets, datasets.Dataset.from_list([row] * ROWS), options)


def _as_splits(datasets: Any, rows: Any, options: dict[str, Any]) -> Any:
    """`rows` as whichever split is asked for, now or later."""
    rows = rows.to_iterable_dataset() if options.get("streaming") else rows
    if split := options.get("split"):
        return [rows] * len(split) if isinstance(split, list) else rows
    splits = datasets.IterableDatasetDict if options.get("streaming") else datasets.DatasetDict
    splits.__missing__ = lambda self, name: next(iter(self.values()))
    return splits(dict.fromkeys(("train", "validation", "test"), rows))


def _never_run_short(dataset: Any) -> None:
    """Code that is written for the real rows filters them, and takes thousands."""
    if hasattr(dataset.select, "is_lenient"):
        return
    select, keep = dataset.select, dataset.filter

    def lenient_select(rows: Any, indices: Any, *arguments: Any, **options: Any) -> Any:
        return select(rows, [n % (len(rows) or 1) for n in indices], *arguments, **options)

    lenient_select.is_lenient = True  # type: ignore[attr-defined]
    dataset.select = lenient_select
    dataset.filter = lambda rows, *arguments, **options: keep(rows, *arguments, **options) or rows


def _stand_in_tokenizer() -> Any:
    """One token for each byte, so that any text comes back from its tokens unchanged."""
    tokenizers = importlib.import_module("tokenizers")
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    vocabulary = {letter: n for n, letter in enumerate(sorted(byte_level.alphabet()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return importlib.import_module("transformers").PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="</s>", pad_token="<pad>", chat_template=CHAT_TEMPLATE
    )
