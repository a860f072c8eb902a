"""The Temporal client, as both sides use it."""

import asyncio
import logging
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import Any

from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import ActivityHandle, Client
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RetryConfig, RPCError
from temporalio.worker import Worker

from agentflow.core.errors import InputError
from agentflow.core.text import headline
from agentflow.settings.config import Config

HEARTBEAT_TIMEOUT = timedelta(seconds=15)
UNBOUNDED = timedelta(days=365)  # Temporal wants a limit. The run keeps the real ones.
_HEARTBEAT = timedelta(seconds=1)  # Also how soon a cancellation arrives.
_CONNECT_SECONDS = 20


async def connect(config: Config) -> Client:
    address = config.settings.temporal
    assert address
    milliseconds = int(config.settings.outage_timeout * 1000)
    retry = RetryConfig(max_elapsed_time_millis=max(milliseconds, 1), max_retries=0)
    try:
        given = ClientConfig.load_client_connect_config(override_env_vars=config.environ)
        given["target_host"] = address
        config.secrets.add(given.get("api_key", ""))
        async with asyncio.timeout(_CONNECT_SECONDS):
            client = await Client.connect(**given, retry_config=retry, runtime=_quiet_runtime())
            question = DescribeNamespaceRequest(namespace=client.namespace)
            about = await client.workflow_service.describe_namespace(question)
    except (RuntimeError, RPCError, OSError, ValueError) as error:
        reason = config.secrets.redact(headline(str(error), 300)) or "it does not answer"
        raise InputError(
            f"The Temporal server at {address} cannot be used: {reason}.",
            "Check that it runs, and Temporal's client settings (TEMPORAL_*, temporal.toml).",
            code="temporal_failed",
        ) from None
    if not about.namespace_info.capabilities.standalone_activities:
        cause = f"The Temporal server at {address} has no standalone activities."
        cure = "Use server 1.31 or newer, with activity.enableStandalone on."
        raise InputError(cause, cure, code="temporal_failed")
    return client


def serve(client: Client, queue: str, function: Callable[..., Any], at_once: int) -> Worker:
    return Worker(
        client,
        task_queue=queue,
        activities=[function],
        max_concurrent_activities=at_once,
        max_heartbeat_throttle_interval=_HEARTBEAT,
    )


async def heartbeat() -> None:
    while True:
        await asyncio.sleep(_HEARTBEAT.total_seconds())
        activity.heartbeat()


async def activity_result(handle: ActivityHandle[Any]) -> Any:
    while True:
        try:
            return await handle.result()
        except asyncio.CancelledError as error:
            # The SDK reports a poll that a dying server cut off as a cancellation.
            if not isinstance(error.__cause__, RPCError):
                raise


@cache
def _quiet_runtime() -> Runtime:
    """The SDK logs each retry. We report the failures that the user must know of."""
    logging.getLogger("temporalio").addHandler(logging.NullHandler())
    return Runtime(telemetry=TelemetryConfig(logging=None))
