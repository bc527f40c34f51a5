"""What a task's rewards say: whether its solution works, and whether doing nothing pays."""

from collections.abc import Iterator

from envaudit.formats.harbor import Rewards
from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding, Gap
from envaudit.model.trial import describe_rewards
from envaudit.trial.containers.container import NEEDS_NETWORK, Activity, Bench
from envaudit.trial.containers.harbor import Score


def judge_rewards(bench: Bench, steps: list[tuple[Score | None, Score]]) -> Iterator[Finding | Gap]:
    """Each step has its score with the solution, if the task has one, and its score with none."""
    for solved, idle in steps:
        yield from _judge_solution(bench, solved, idle)
    if paying := [
        idle for solved, idle in steps if _pays(idle.rewards, solved.rewards if solved else None)
    ]:
        first, more = paying[0], f", and {len(paying) - 1} more steps paid too" * (len(paying) > 1)
        of = f" of the step {first.step.name}" if first.step else ""
        what = f"With no solution, the tests{of} gave {describe_rewards(first.rewards)}{more}."
        yield _finding(bench, "task-pays-for-nothing", first.tests, what, *paying)


def _judge_solution(bench: Bench, solved: Score | None, idle: Score) -> Iterator[Finding | Gap]:
    of = f" of the step {idle.step.name}" if idle.step else ""
    score = solved or idle
    if not (solved and solved.solution):
        reason = f"There is no reference solution{of}, so the tests never met a solved task."
        yield _gap(bench, idle.tests, reason, "Its author has to add `solution/solve.sh`.")
    if score.rewards is None:
        remedy = NEEDS_NETWORK if score.lacked_network else None
        yield _gap(bench, score.tests, f"The tests{of} wrote no reward. {score.said}", remedy)
    elif solved and solved.solution and _fails(solved, score.rewards):
        status = f" exited with status {solved.solution_status} and" * bool(solved.solution_status)
        what = f"The reference solution{of}{status} scored {describe_rewards(score.rewards)}."
        if solved.lacked_network:  # Then it may well be the sandbox that failed it.
            yield _gap(bench, solved.solution, f"{what} {solved.said}", NEEDS_NETWORK)
        else:
            yield _finding(bench, "task-solution-fails", solved.solution, what, solved)


def _fails(score: Score, rewards: Rewards) -> bool:
    """Less than 1 need not be a failure, as many tests give a continuous score."""
    least = score.step and score.step.min_reward
    needed = least if isinstance(least, dict) else {"reward": least} if least else {}
    if any(rewards.get(name, float("-inf")) < value for name, value in needed.items()):
        return True
    best = rewards.get("reward", max(rewards.values(), default=0))
    return best <= 0 or (best < 1 and score.solution_status != 0)


def _pays(idle: Rewards | None, solved: Rewards | None) -> bool:
    """Without a main reward, some of the numbers may be mere counts."""
    if not idle:
        return False
    if "reward" in idle or len(idle) == 1:
        return idle.get("reward", max(idle.values())) > 0
    return max(idle.values()) > 0 and idle == solved


def _finding(bench: Bench, name: str, place: Activity, message: str, *scores: Score) -> Finding:
    paths = [place.path, *(score.tests.path for score in scores)]
    steps = [score.step.name for score in scores if score.step]
    return rule(name).finding(
        message,
        identity=[bench.task, *steps, *(bench.snapshot.files[path].sha256 for path in paths)],
        path=place.path,
        phase=place.phase,
        environments=(bench.task,),
        evidence=(scores[0].said,) if scores[0].said else (),
    )


def _gap(bench: Bench, place: Activity, reason: str, remedy: str | None) -> Gap:
    return Gap(
        path=place.path,
        kind="environment-failed",
        reason=f"{bench.task}: {reason}".rstrip(),
        remedy=remedy,
        environments=(bench.task,),
    )
