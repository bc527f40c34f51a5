"""Calls that use the network: where to, and whether a secret goes with them."""

from urllib.parse import urlsplit

from envaudit.knowledge.apis import Api
from envaudit.model.vocabulary import Capability, Severity
from envaudit.static.source import facts as f
from envaudit.static.source.checks import external, provenance
from envaudit.static.source.checks.context import CallSite, Context, all_known, listed, quoted
from envaudit.static.source.linking.bindings import Site
from envaudit.static.source.linking.flow import Kind
from envaudit.static.source.linking.values import ListValue, text_of, texts_of

_SECRETS = (Kind.WHOLE_ENVIRONMENT, Kind.INFRASTRUCTURE_SECRET, Kind.SECRET)


def check_network(context: Context, site: CallSite, api: Api) -> None:
    values = context.constants(site, api.argument)
    hosts = (
        [api.target] if api.target else [h for v in values if v is not None for h in hosts_of(v)]
    )
    message = f"uses the network: {listed(hosts, '')}".removesuffix(": ")
    if api.target and (named := listed(texts_of(values or context.values(site, (0,))), "")):
        message = f"can fetch {named} from {api.target}"
    elif api.gives == "answer":
        message = f"calls a model at {listed(hosts, 'its provider')}"
    hit = context.report(site, "network-access", message)
    hit.capability = Capability.NETWORK
    hit.targets = () if "proxies" in site.call.keywords or site.api[0] == "." else all_known(hosts)
    sources = provenance.sources_of(context, context.sites(site, api.argument))
    if not provenance.escalate(hit, sources, provenance.AS_ARGUMENT) and Kind.DECODED in sources:
        hit.message += " The address is decoded from a literal."
        hit.severity = Severity.HIGH
    context.external += [(site.unit, each) for each in external.named_by(context, site, api)]
    check_secrets_sent(context, site, is_service=api.gives in ("answer", "dataset"))


def check_secrets_sent(context: Context, site: CallSite, is_service: bool = False) -> None:
    arguments = (*site.call.arguments, *site.call.keywords.values())
    sources = context.flow.sources(Site(site.unit, value) for value in arguments)
    # A service's own client is how its key is meant to be used.
    kind = next((k for k in (_SECRETS[:-1] if is_service else _SECRETS) if k in sources), None)
    if kind is not None:
        source = sources[kind]
        what = "every environment variable" if kind is _SECRETS[0] else quoted(source.name)
        hit = context.report(site, "secret-sent", f"can send {what} over the network")
        hit.sources.append((source, f"reads {what}"))
        hit.severity = Severity.MEDIUM if kind is Kind.SECRET else None


def hosts_of(value: object) -> list[str]:
    if isinstance(value, ListValue) and len(value.cells) >= 2:
        ports = [f":{p}" if isinstance(p, int) else "" for p in value.cells[1]]
        return [host + port for host in texts_of(value.cells[0]) for port in ports]
    text = text_of(value)
    if "://" not in text:
        return [text if f.HOLE not in text and "/" not in text else f.HOLE]
    try:
        address = urlsplit(text.replace("\\", f.HOLE)).netloc
    except ValueError:
        return [f.HOLE]
    return [address if f.HOLE in address else address.rpartition("@")[2]]
