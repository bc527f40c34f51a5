"""What an approval signed for a run: its profile and its lock."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from envaudit.dependencies.installer import Installer, Packages
from envaudit.dependencies.requirements import Wanted
from envaudit.model.dependencies import Distribution, Examined, Lock
from envaudit.model.errors import EnvauditError
from envaudit.model.names import normal_name
from envaudit.model.snapshot import Subject, SubjectKind
from envaudit.registry.decision import Profile, ResolvedDependency, Vetting
from envaudit.registry.errors import StoreError
from envaudit.registry.history import read_report
from envaudit.registry.identity import Identity
from envaudit.registry.keys import load_public_keys
from envaudit.registry.profile import profile_of
from envaudit.registry.revocation_list import read_revocations
from envaudit.registry.verification import approval_in, open_store
from envaudit.render.text import inert

log = logging.getLogger(__name__)

_VET_AGAIN = (
    "`envaudit gate --again` locks the dependencies afresh, for the Python that it runs on."
)


def read_approval(
    subject: Subject, location: str, keys: Sequence[Path], revocation_list: Path | None
) -> tuple[Vetting, Profile]:
    """Raises `Refusal` unless the snapshot's own bytes are approved."""
    trusted, store = load_public_keys(list(keys)), open_store(location)
    identity = Identity(subject.sha256, folder=subject.kind is SubjectKind.FOLDER)
    approval = approval_in(store, identity, trusted, read_revocations(revocation_list, trusted))
    assert approval.vetting
    profile = approval.vetting.profile or profile_of(read_report(store, approval))
    if profile.version != Profile().version:
        raise StoreError(
            f"The approval's profile is of version {profile.version}.", "Upgrade envaudit."
        )
    return approval.vetting, profile


@dataclass(kw_only=True)
class SignedInstaller(Installer):
    """Installs the files that an approval signed, whatever the index has today."""

    vetting: Vetting

    def lock(self, wanted: Wanted) -> Lock:
        signed = self.vetting.dependencies
        if wanted.for_build:
            # Known build tools are not signed, since any release of them is trusted.
            tools = (*signed, *self.vetting.other_dependencies)
            examined = {d.name: d for d in _files(tools) if not d.known}
            lock = super().lock(wanted)
            chosen = tuple(examined.get(d.name, d) for d in lock.distributions)
            return replace(lock, distributions=chosen)
        if len(files := _files(signed)) < len(signed):
            return self._lock_by_version(signed)
        is_from_0_1 = self.vetting.terms.envaudit_version.startswith("0.1.")
        if is_from_0_1 and self.vetting.scope == "static":
            log.warning("The approval signed no dependencies, so today's releases are used.")
            return super().lock(wanted)
        return Lock(distributions=tuple(files))

    def install(self, lock: Lock) -> Packages:
        packages = super().install(lock)
        if failed := packages.lock.missing[len(lock.missing) :]:
            raise EnvauditError(f"The signed lock cannot be used. {inert(failed[0])}", _VET_AGAIN)
        return packages

    def _lock_by_version(self, signed: Sequence[ResolvedDependency]) -> Lock:
        """The records of 0.1, and those made with `--python`, have versions but no files."""
        pins = tuple(f"{each.name}=={each.version}" for each in signed)
        lock = super().lock(Wanted(requirements=pins, overrides=pins))
        found = {(d.name, d.version): d for d in lock.distributions}
        wanted = [(normal_name(each.name), each.version) for each in signed]
        for name, version in wanted:
            if (name, version) not in found:
                message = f"The approval is for {name} {version}, which the index cannot supply."
                raise EnvauditError(inert(message), _VET_AGAIN)
        return Lock(distributions=tuple(found[each] for each in wanted))


def _files(dependencies: Sequence[ResolvedDependency]) -> list[Distribution]:
    return [
        Distribution(
            name=each.name,
            version=each.version,
            filename=each.filename,
            sha256=each.sha256,
            url=each.url,
            known=each.examined == Examined.KNOWN,
        )
        for each in dependencies
        if each.filename and each.sha256 and each.url
    ]
