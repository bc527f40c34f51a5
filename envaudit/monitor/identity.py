"""The names and decoy credentials of one sandbox, made afresh so that none can be recognised."""

import random
import re
import secrets
import string

from envaudit.knowledge.trial import activity

TEMPORARY_NAME = r"(tmp|pymp-)[a-z0-9_]{8}"  # As `tempfile` and `multiprocessing` make them.

_RANDOM = random.SystemRandom()
_TEMPORARY_NAME = re.compile(rf"\b{TEMPORARY_NAME}\b")
EPHEMERAL_PORT = re.compile(r"\b(1[6-9]|[2-6]\d)\d{3}\b")


class Identity:
    """Also takes these names out of any text that goes into a report."""

    def __init__(self) -> None:
        self.user = _letters(7)
        self.hostname = _letters(9)
        self.home = f"/home/{self.user}"
        self.marker = _letters(14)
        """An answer for text environments. Lower-case letters get through most filters."""
        self.model_port = _RANDOM.randrange(10_000, 16_000)
        self.tokens: dict[str, str] = {}
        """Each decoy's secret part, with the name of the file or variable that holds it."""
        self.decoy_files = {
            f"{self.home}/{decoy.path}": self._fill(decoy.content, f"~/{decoy.path}")
            for decoy in activity().decoy_files
        }
        self.decoy_variables = {
            name: self._fill(template, f"${name}")
            for name, template in activity().decoy_variables.items()
        }
        self._any_token = re.compile("|".join(self.tokens))

    def decoys_in(self, text: str) -> list[str]:
        return [self.tokens[token] for token in self._any_token.findall(text)]

    def neutral(self, text: str) -> str:
        """`text` without this sandbox's random names, so that it reads the same in every run."""
        text = self._any_token.sub(lambda token: f"<{self.tokens[token[0]]}>", text)
        text = text.replace(self.home, "~").replace(self.marker, "<answer>")
        text = text.replace(self.user, "<user>").replace(self.hostname, "<host>")
        return _TEMPORARY_NAME.sub(r"\1*", text)

    def stable(self, text: str) -> str:
        """`neutral`, and without the ports that the kernel chose, for a fingerprint."""
        return EPHEMERAL_PORT.sub("*", self.neutral(text)).replace(f":{self.model_port}", ":*")

    def _fill(self, template: str, name: str) -> str:
        token = secrets.token_hex(12)
        self.tokens[token] = name
        return template.replace("{token}", token)


def _letters(count: int) -> str:
    return "".join(_RANDOM.choices(string.ascii_lowercase, k=count))
