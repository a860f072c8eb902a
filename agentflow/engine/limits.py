"""The limits of one run, or of several that were started together."""

import asyncio
from collections import defaultdict

from agentflow.core.messages import Usage
from agentflow.models.budget import RunBudget
from agentflow.models.rate_limiter import RateLimiter
from agentflow.settings.schema import Settings


class Limits:
    def __init__(self, settings: Settings, spent: Usage) -> None:
        self.workers = asyncio.Semaphore(settings.count)
        # A run plans and checks without a worker, so a long list of issues must not start at once.
        self.runs = asyncio.Semaphore(settings.count)
        self.budget = RunBudget(settings, spent)
        self.rates = defaultdict[str, RateLimiter](RateLimiter)  # By endpoint.
