"""Task: install the submission, import it once, then try each environment in a fork."""

from __future__ import annotations

import gc
import importlib
import os
import sys
import time
from contextlib import suppress
from functools import partial
from typing import Any, Callable

from .channel import begin, say
from .coverage import Coverage
from .discovery import Discovery
from .drivers import episode_for
from .drivers.base import Candidate, Episode, Settings
from .drivers.gymnasium import lookalike
from .frames import Origins
from .hints import Hints
from .importing import extend_path
from .processes import run_in_fork, wind_down

# How a fork tells its parent what happened. The host goes by the messages instead.
SUCCEEDED, FAILED, GENERATED_CODE = 0, 70, 71
IDS_TRIED_BEFORE_GIVING_UP = 3


def prepare(job: dict[str, Any]) -> None:
    # Code that is run from a checkout opens its data relative to the working folder.
    for name in job["linked"]:
        os.symlink(os.path.join(job["root"], name), os.path.join(job["working_folder"], name))
    if job["build"]:
        from .building import copy_source

        copy_source(job["build"])
    if job["model_port"]:
        from . import stand_in_model

        stand_in_model.listen(job["model_port"], job["marker"])


def serve(job: dict[str, Any]) -> None:
    if job["model_port"]:
        from . import stand_in_model

        stand_in_model.serve()


def work(job: dict[str, Any]) -> None:
    Trial(job).run()


class Trial:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        self.started: float = time.monotonic() - job["seconds_used"]
        self.origins = Origins(job["own_folders"], job["dependency_folders"])
        self.coverage = Coverage(self.origins)
        self.settings = Settings(job["marker"], job["env_kwargs"], job["model_port"], job["root"])

    def run(self) -> None:
        Hints(self.job, self.origins).install()
        self._install()
        begin("import")
        self.coverage.watch()
        candidates = Discovery(self.job, self.origins, self.settings).find()
        self.coverage.report()
        for candidate in candidates:
            say(
                "found",
                id=candidate.id,
                framework=candidate.framework,
                entry_point=candidate.entry_point,
            )
        self._try_environments(candidates)
        for file in self.job["pickles"]:
            if self._elapsed() < self.job["last_start_seconds"]:
                say("attempt", subject="pickle", id=file["id"])
                begin("import")
                for package in file["packages"]:  # Once, and not again for each file.
                    with suppress(Exception):
                        importlib.import_module(package)
                self._in_fork(partial(self._load_pickle, file))
        begin("close")
        wind_down()
        say("done")

    def _install(self) -> None:
        roots: list[str] = self.job["import_roots"]
        if self.job["build"]:
            say("attempt", subject="build", id="")
            # A checkout often works where its wheel does not, for want of data files. So the
            # wheel comes first only if the build made code of its own.
            generated = self._in_fork(self._build) == GENERATED_CODE
            installed = [self.job["build"]["installed"]]
            roots = installed + roots if generated else roots + installed
        begin("install")
        extend_path(roots, self.job["packages"])

    def _build(self) -> int:
        from .building import build_wheel, install

        build = self.job["build"]
        begin("install")
        generated = install(build_wheel(build), build["installed"], build["digests"])
        return GENERATED_CODE if generated else SUCCEEDED

    def _try_environments(self, candidates: list[Candidate]) -> None:
        """One id of each entry point first, then the further ids while time lasts."""
        by_entry_point: dict[str, list[Candidate]] = {}
        for candidate in candidates:
            if candidate.entry_point not in self.job["tried"]:
                by_entry_point.setdefault(candidate.entry_point, []).append(candidate)
        further = []
        for ids in by_entry_point.values():
            for number, candidate in enumerate(ids[:IDS_TRIED_BEFORE_GIVING_UP], 1):
                if self._try(candidate):
                    further += ids[number:]
                    break
        for candidate in further:
            if self.job["chosen"] or self._elapsed() < self.job["further_ids_seconds"]:
                self._try(candidate)

    def _try(self, candidate: Candidate) -> bool:
        if self._elapsed() > self.job["last_start_seconds"]:
            return False
        say("attempt", subject="environment", id=candidate.id)
        begin("import")
        self.coverage.watch()
        try:
            candidate.preload()
        except BaseException as error:
            say("result", problem=self.origins.problem(error))
            say("reaped", status=0)
            return False
        finally:
            self.coverage.report()
        return self._in_fork(partial(self._construct_and_play, candidate)) == SUCCEEDED

    def _in_fork(self, action: Callable[[], int]) -> int:
        def child() -> None:
            problem = None
            try:
                code = action()
            except BaseException as error:
                code, problem = FAILED, self.origins.problem(error)
            self.coverage.report()
            say("result", problem=problem)
            gc.collect()
            wind_down()
            raise SystemExit(code)

        gc.freeze()  # Or each fork would copy every page that the collector visits.
        say("forking")
        status = run_in_fork(child)
        say("reaped", status=status)
        return os.WEXITSTATUS(status) if os.WIFEXITED(status) else FAILED

    def _construct_and_play(self, candidate: Candidate) -> int:
        begin("construct")
        self.coverage.watch()
        built = candidate.build()
        episode = built if isinstance(built, Episode) else episode_for(built, self.settings)
        episode = episode or lookalike(built, self.settings)
        if episode is None:
            raise TypeError(f"it gives a {type(built).__name__}, which is no known environment")
        self._play(episode)
        return SUCCEEDED

    def _load_pickle(self, file: dict[str, Any]) -> int:
        from .pickles import load

        begin("load")
        loaded = load(file["path"], file["loader"])
        episode = next(filter(None, map(self._pickled_episode, loaded)), None)
        kinds = sorted({type(item).__name__ for item in loaded})
        say("loaded", detail=", ".join(kinds), framework=episode.framework if episode else None)
        if episode:
            self._play(episode)
        return SUCCEEDED

    def _pickled_episode(self, item: Any) -> Episode | None:
        # Libraries save wrappers without their environment, which only look like one.
        module = sys.modules.get(type(item).__module__)
        is_own = not self.origins.dependency_of(getattr(module, "__file__", None) or "")
        return episode_for(item, self.settings) or (
            lookalike(item, self.settings) if is_own else None
        )

    def _play(self, episode: Episode) -> None:
        begin("reset")
        self.coverage.watch()
        episode.reset()
        self.coverage.watch()
        steps = min(self.job["steps"], episode.most_steps or self.job["steps"])
        deadline = time.monotonic() + self.job["step_budget_seconds"]
        for step in range(1, steps + 1):
            begin("step")
            finished = episode.step()
            if step == steps or time.monotonic() > deadline:
                break
            if finished:
                begin("reset")
                episode.reset()
        for phase, call in (("render", episode.render), ("close", episode.close)):
            begin(phase)
            self.coverage.watch()
            try:
                call()
            except NotImplementedError:
                pass
            except (Exception, SystemExit) as error:  # Pygame code often closes with `sys.exit()`.
                say("failed", subject=phase, problem=self.origins.problem(error))

    def _elapsed(self) -> float:
        return time.monotonic() - self.started
