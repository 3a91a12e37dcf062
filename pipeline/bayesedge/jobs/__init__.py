"""Many scenes, unattended: running a job again does only what is needed, and one bad scene costs one scene."""

from bayesedge.jobs.report import Report
from bayesedge.jobs.running import run

__all__ = ["Report", "run"]
