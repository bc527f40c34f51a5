"""The operator's say: policy, waivers and baseline turn observations into a verdict."""

from envaudit.policy.baseline import compare
from envaudit.policy.judgement import judge, unexamined_report
from envaudit.policy.loading import default_policy, load_policy
from envaudit.policy.settings import Policy, RegistryPolicy
from envaudit.policy.verdict import verdict_of
from envaudit.policy.waiver_file import WaiverFile, load_waivers

__all__ = [
    "Policy",
    "RegistryPolicy",
    "WaiverFile",
    "compare",
    "default_policy",
    "judge",
    "load_policy",
    "load_waivers",
    "unexamined_report",
    "verdict_of",
]
