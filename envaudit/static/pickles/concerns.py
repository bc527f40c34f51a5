"""What judging the pickles in one stream of bytes has brought up."""

from collections import Counter
from dataclasses import dataclass, field

from envaudit.model.finding import Location
from envaudit.model.vocabulary import Capability
from envaudit.static.pickles.values import Global, shorten

RUNS_CODE = "pickle-runs-code"
SENSITIVE_FILE = "pickle-sensitive-file"
CAPABILITY = "pickle-capability"
EMBEDDED_CODE = "pickle-embedded-code"
UNKNOWN_GLOBAL = "pickle-unknown-global"
UNCHECKED_CALL = "pickle-unchecked-call"
OWN_CODE = "pickle-own-code"

MAX_NAMES = 1000
_MAX_CONCERNS = 50  # For each rule. One is enough for the verdict.


@dataclass(kw_only=True)
class Concern:
    """A finding in the making."""

    rule: str
    subject: str
    deed: str
    """Such as `calls os.system('echo')`."""
    remark: str = ""
    """The rest of the sentence."""
    offset: int
    api: str | None = None
    capability: Capability | None = None
    definition: Location | None = None
    called: bool = False
    """More than its `__new__` runs."""
    mentions: list[Global] = field(default_factory=list)
    pickle_start: int = 0

    @property
    def handed_on(self) -> bool:
        return len(self.mentions) >= MAX_NAMES or any(name.loose > 0 for name in self.mentions)


@dataclass
class Judgement:
    concerns: dict[tuple[str, str], Concern] = field(default_factory=dict)
    modules: set[str] = field(default_factory=set)
    last_names: set[str] = field(default_factory=set)
    """The last part of each name that is imported."""
    own_paths: set[str] = field(default_factory=set)
    code_names: dict[str, None] = field(default_factory=dict)
    """The names that embedded bytecode uses, in order."""
    has_bytecode: bool = False
    convincing: bool = False
    """It does something that text or an image would not happen to spell."""
    _counts: Counter[str] = field(default_factory=Counter)

    def wants(self, rule: str, subject: str) -> bool:
        return (rule, subject) not in self.concerns and self._counts[rule] < _MAX_CONCERNS

    def add(self, concern: Concern) -> None:
        if self.wants(concern.rule, concern.subject):
            self._counts[concern.rule] += 1
            self.concerns[concern.rule, concern.subject] = concern

    def conclude(self) -> None:
        """Weigh the names that are never called, now that the whole stream is known.

        Embedded functions bring their globals along, which in a script can be anything. And an
        instance of a class such as `requests.Session` is restored without its constructor.
        """
        for key, concern in list(self.concerns.items()):
            if concern.called or not concern.mentions or concern.api is None:
                continue
            if concern.rule == UNKNOWN_GLOBAL and self.has_bytecode:
                self.embeds([concern.api])
                del self.concerns[key]
            elif concern.rule == RUNS_CODE and (self.has_bytecode or not concern.handed_on):
                concern.rule = CAPABILITY

    def embeds(self, names: list[str]) -> None:
        room = MAX_NAMES - len(self.code_names)
        self.code_names.update(dict.fromkeys(shorten(name) for name in names[:room]))
