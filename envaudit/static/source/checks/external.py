"""The hub data sets, models and model endpoints that calls name with constants."""

from collections.abc import Iterator

from envaudit.knowledge.apis import Api, Argument
from envaudit.model.external import External, ExternalKind, is_commit
from envaudit.static.source.checks.context import CallSite, Context
from envaudit.static.source.linking.values import is_known_text

_HUB = "huggingface.co"
_HUB_NAME = (0, "path", "repo_id", "pretrained_model_name_or_path", "model_name_or_path", "model")


def named_by(context: Context, site: CallSite, api: Api) -> Iterator[External]:
    def texts(argument: Argument) -> list[str]:
        return [value for value in context.values(site, argument) if value and is_known_text(value)]

    if api.gives == "answer":
        for address in texts(api.argument):
            scheme, _, rest = address.partition("?")[0].rstrip("/").partition("://")
            name = f"{scheme}://{rest.rpartition('@')[2]}" if rest else scheme  # No password.
            yield External(kind=ExternalKind.ENDPOINT, name=name, pinned=False)
        for name in texts(("model", "judge_model")):
            yield External(kind=ExternalKind.MODEL, name=name, pinned=False)
    elif api.target == _HUB and (api.only_if or site.api.endswith("_download")):
        is_dataset = "load_dataset" in site.api or texts(("repo_type",)) == ["dataset"]
        kind = ExternalKind.DATASET if is_dataset else ExternalKind.MODEL
        revisions = context.values(site, ("revision",))
        pinned = bool(revisions) and all(isinstance(r, str) and is_commit(r) for r in revisions)
        yield from (External(kind=kind, name=name, pinned=pinned) for name in texts(_HUB_NAME))
