"""What judging the pickles in one stream of bytes has brought up."""

from collections import Counter
from dataclasses import dataclass, field

from envaudit.model.finding import Location
from envaudit.model.vocabulary import Capability
from envaudit.static.pickles.values import shorten

RUNS_CODE = "pickle-runs-code"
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
    pickle_start: int = 0

    @property
    def is_named_danger(self) -> bool:
        """Whether this could not have come about by reading the wrong bytes as opcodes."""
        return self.rule == RUNS_CODE or (self.rule == CAPABILITY and self.api is not None)


@dataclass
class Judgement:
    concerns: dict[tuple[str, str], Concern] = field(default_factory=dict)
    modules: set[str] = field(default_factory=set)
    own_paths: set[str] = field(default_factory=set)
    code_names: dict[str, None] = field(default_factory=dict)
    """The names that embedded bytecode uses, in order."""
    convincing: bool = False
    """It does something that text or an image would not happen to spell."""
    _counts: Counter[str] = field(default_factory=Counter)

    def wants(self, rule: str, subject: str) -> bool:
        return (rule, subject) not in self.concerns and self._counts[rule] < _MAX_CONCERNS

    def add(self, concern: Concern) -> None:
        if self.wants(concern.rule, concern.subject):
            self._counts[concern.rule] += 1
            self.concerns[concern.rule, concern.subject] = concern

    def embeds(self, names: list[str]) -> None:
        room = MAX_NAMES - len(self.code_names)
        self.code_names.update(dict.fromkeys(shorten(name) for name in names[:room]))
