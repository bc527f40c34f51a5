"""Task: install the submission, import it once, then try each environment in a fork."""

from __future__ import annotations

import gc
import importlib
import os
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from typing import Callable

from . import stand_ins
from .adapters import Adapters
from .adapters.base import Environment, Options
from .arguments import build_guessing
from .channel import begin, say
from .coverage import Coverage
from .discovery import Candidate, Discovery
from .frames import Origins
from .guided_source import GuidedRun
from .hints import Hints
from .importing import CheckoutFinder, extend_path
from .inputs import Inputs
from .own_code import own_modules, step_or_reward_function
from .processes import run_in_fork, wind_down
from .random_source import RandomSource
from .refusals import Stepper
from .scenario import Pickle, TrialInput
from .search import Search
from .tools import call_tools

# Exit codes by which a fork tells its parent what happened. The host reads the messages instead.
SUCCEEDED, FAILED, GENERATED_CODE = 0, 70, 71
IDS_TRIED_BEFORE_GIVING_UP = 3


def prepare(scenario: TrialInput) -> None:
    if scenario["copy_from"]:
        from .building import copy_tree

        copy_tree(scenario["copy_from"], scenario["root"])
    # Code that is run from a checkout opens its data relative to the working folder.
    for name in scenario["linked"]:
        os.symlink(f"{scenario['root']}/{name}", f"{scenario['working_folder']}/{name}")
    if scenario["build"] and not scenario["built_wheel"]:
        from .building import copy_source

        copy_source(scenario["build"])
    if scenario["model_port"]:
        from .stand_ins import model

        model.listen(scenario)


def serve(scenario: TrialInput) -> None:
    if scenario["model_port"]:
        from .stand_ins import model

        model.serve()


def work(scenario: TrialInput) -> None:
    Trial(scenario).run()


class Trial:
    """Plays a scenario, and tells the host as each phase begins."""

    def __init__(self, scenario: TrialInput) -> None:
        self.scenario = scenario
        self.started = time.monotonic() - scenario["seconds_used"]
        self.origins = Origins(scenario["own_folders"], scenario["dependency_folders"])
        self.coverage = Coverage(self.origins)
        self.search = Search(scenario, self.origins, self.coverage)
        options = Options(scenario["env_kwargs"], scenario["root"], scenario["model_port"])
        self.adapters = Adapters(scenario["adapters"], options._replace(origins=self.origins))

    def run(self) -> None:
        Hints(self.scenario, self.origins).install()
        self.install()
        stand_ins.install(self.scenario, self.origins)
        begin("import")
        self.coverage.watch()
        discovery = Discovery(self.scenario, self.origins, self.adapters)
        candidates = discovery.find(self.scenario["operator_adapter"])
        self.coverage.report()
        for found in candidates:
            say("found", id=found.id, framework=found.framework, entry_point=found.entry_point)
        self._try_environments(candidates)
        for file in self.scenario["pickles"]:
            if self._elapsed() < self.scenario["last_start_seconds"]:
                say("attempt", subject="pickle", id=file["id"])
                begin("import")
                for package in file["packages"]:  # Once, and not again for each file.
                    with suppress(Exception):
                        importlib.import_module(package)
                self._in_fork(partial(self._load_pickle, file))
        self._wake_dormant_code(candidates)
        begin("close")
        wind_down()
        say("done")

    def install(self) -> None:
        roots = self.unpack()
        begin("install")
        extend_path(roots, self.scenario["packages"])
        if names := self.scenario["checkout_names"]:
            sys.meta_path.insert(0, CheckoutFinder(names, self.scenario["root"]))

    def unpack(self) -> list[str]:
        """Build the submission, or unpack its wheel. Gives the folders to import it from."""
        roots, build = self.scenario["import_roots"], self.scenario["build"]
        if build:
            from .building import install

            # Wheels often lack data files that the checkout has. So the wheel goes first on the
            # path only if the build generated code.
            if wheel := self.scenario["built_wheel"]:
                is_there = os.path.exists(wheel)
                generated = is_there and install(wheel, build["installed"], build["digests"])
            else:
                generated = self.build() == GENERATED_CODE
            installed = [build["installed"]]
            roots = installed + roots if generated else roots + installed
        return roots

    def build(self, on_wheel: Callable[[str], None] | None = None) -> int:
        say("attempt", subject="build", id="")
        return self._in_fork(partial(self._build, on_wheel))

    def _build(self, on_wheel: Callable[[str], None] | None) -> int:
        from .building import build_wheel, install

        build = self.scenario["build"]
        assert build
        begin("install")
        wheel = build_wheel(build)
        if on_wheel:
            on_wheel(wheel)
        generated = install(wheel, build["installed"], build["digests"])
        os.remove(wheel)
        return GENERATED_CODE if generated else SUCCEEDED

    def _try_environments(self, candidates: list[Candidate]) -> None:
        """Try one id of each entry point, then the other ids while time lasts."""
        by_entry_point: dict[str, list[Candidate]] = {}
        for candidate in candidates:
            if candidate.entry_point not in self.scenario["tried"]:
                by_entry_point.setdefault(candidate.entry_point, []).append(candidate)
        further = []
        for ids in by_entry_point.values():
            for number, candidate in enumerate(ids[:IDS_TRIED_BEFORE_GIVING_UP], 1):
                succeeded = self._try(candidate)
                self.search.collect(candidate.id, is_first=succeeded or number == 1)
                if succeeded:
                    further += ids[number:]
                    break
        for candidate in further:
            if self.scenario["chosen"] or self._elapsed() < self.scenario["further_ids_seconds"]:
                self._try(candidate)
                self.search.collect(candidate.id, is_first=False)

    def _wake_dormant_code(self, candidates: list[Candidate]) -> None:
        by_id = {candidate.id: candidate for candidate in candidates}

        def play(id: str, inputs: Inputs) -> None:
            run = GuidedRun(self.scenario, self.origins, self.coverage, id, inputs)
            run.announce()
            self._in_fork(partial(self._play_guided, run, by_id.get(id)))

        begin("import")  # Reading the source may take longer than a call is allowed to.
        left = self.scenario["last_start_seconds"] - self._elapsed()
        self.search.run(play, min(left, self.scenario["guided_seconds"]), self._elapsed())

    def _play_guided(self, run: GuidedRun, candidate: Candidate | None) -> int:
        # A mode may wait for a person. The alarm ends the fork before that becomes a breach.
        seconds = self.scenario["guided_run_seconds"]
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        self.coverage.watch_all_lines()
        if run.set_up():
            again = self._import_again()
            candidate = candidate and next((c for c in again if c.id == candidate.id), candidate)
        if candidate:
            run.play(run.build(partial(self._construct, candidate)), seconds * 0.7)
        return SUCCEEDED

    def _import_again(self) -> list[Candidate]:
        """Repeat the submission's imports, but not those of its dependencies."""
        own = {name: sys.modules.pop(name) for name in own_modules(self.origins)}
        discovery = Discovery(self.scenario, self.origins, self.adapters)
        candidates = discovery.find(self.scenario["operator_adapter"])
        for name in own:
            with suppress(Exception):
                importlib.import_module(name)
        if discovery.failures:  # Some modules can be imported only once.
            sys.modules.update(own)
            return []
        return candidates

    def _try(self, candidate: Candidate) -> bool:
        """Whether the environment was stepped without an error."""
        if self._elapsed() > self.scenario["last_start_seconds"]:
            return False
        say("attempt", subject="environment", id=candidate.id)
        begin("import")
        self.coverage.watch()
        try:
            candidate.preload()
        except BaseException as error:
            say("result", problem=self.origins.describe(error))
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
                code, problem = FAILED, self.origins.describe(error)
            self.coverage.report()
            self.search.share()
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
        self._play(self._construct(candidate))
        return SUCCEEDED

    def _construct(self, candidate: Candidate) -> Environment:
        begin("construct")
        self.coverage.watch()
        examples, kwargs = self.scenario["examples"], self.scenario["env_kwargs"]
        built = build_guessing(candidate, examples, kwargs, self.origins)
        wrapped = self.adapters.wrap(built, lookalikes=True)
        if wrapped is None:
            raise TypeError(f"it gives a {type(built).__name__}, which is no known environment")
        return wrapped[1]

    def _load_pickle(self, file: Pickle) -> int:
        from .pickles import load

        begin("load")
        loaded = load(file["path"], file["loader"])
        framework, environment = next(filter(None, map(self._wrap_pickled, loaded)), (None, None))
        kinds = sorted({type(item).__name__ for item in loaded})
        say("loaded", detail=", ".join(kinds), framework=framework)
        if environment:
            self._play(environment)
        return SUCCEEDED

    def _wrap_pickled(self, item: object) -> tuple[str, Environment] | None:
        # Libraries save wrappers with the environment taken out. Those only look like one.
        module = sys.modules.get(type(item).__module__)
        is_own = not self.origins.dependency_of(getattr(module, "__file__", None) or "")
        return self.adapters.wrap(item, lookalikes=is_own and hasattr(item, "action_space"))

    def _play(self, environment: Environment) -> None:
        source = RandomSource(environment, self.scenario["marker"])
        stepper, is_first = Stepper(environment, self.origins), True

        def next_action() -> object:
            nonlocal is_first
            action = source.next_action()
            if is_first:
                is_first = False
                with suppress(Exception):
                    self.search.note_interface(environment, action)
            self.coverage.own_calls = 0
            return action

        begin("reset")
        self.coverage.watch()
        source.start_episode()
        self.coverage.watch()
        marker, seconds = self.scenario["marker"], self.scenario["step_budget_seconds"]
        own_calls = self.coverage.own_calls = 0
        if call_tools(environment, self.origins, marker, seconds):
            own_calls = self.coverage.own_calls
            begin("reset")
            source.start_episode()
        steps = source.steps_to_take(self.scenario["steps"])
        # Each answer to a single question probes something else, and a rollout is slow.
        deadline = time.monotonic() + seconds * (steps if environment.single_question else 1)
        for step in range(1, steps + 1):
            begin("step")
            self.coverage.watch()
            ended = stepper.step(next_action).ended
            own_calls += self.coverage.own_calls
            if step == steps or time.monotonic() > deadline:
                break
            if ended:
                begin("reset")
                source.start_episode()
        if not own_calls:
            say("no-own-code", unused=step_or_reward_function(environment.env, self.origins))
        for phase, call in (("render", environment.render), ("close", environment.close)):
            begin(phase)
            self.coverage.watch()
            try:
                call()
            except NotImplementedError:
                pass
            except (Exception, SystemExit) as error:  # Pygame code often closes with `sys.exit()`.
                say("failed", subject=phase, problem=self.origins.describe(error))

    def _elapsed(self) -> float:
        return time.monotonic() - self.started
