"""The models that an endpoint says it serves."""

import asyncio
import json
import re
from contextlib import aclosing, suppress

import httpx2

from agentflow.core.errors import RunHalted
from agentflow.models.errors import ErrorKind, ProviderError
from agentflow.models.http_client import HttpClient
from agentflow.models.options import choose_api, request_headers
from agentflow.models.providers import ModelEndpoint
from agentflow.settings.config import Config

LIST_SECONDS = 10
_NOT_FOR_CHAT = re.compile("embed|rerank|whisper|tts|transcribe|dall-e|image|moderation", re.I)


async def list_models(config: Config, endpoint: ModelEndpoint) -> list[str]:
    """It is empty if there is no list. Raise RunHalted for a wrong address or key."""
    # Azure lists the models that can be deployed, and not the user's deployments.
    if endpoint.cloud or endpoint.provider.name == "azure":
        return []
    api = choose_api(endpoint, "")
    version = {"anthropic-version": "2023-06-01"} if api == "messages" else {}
    headers = request_headers(config, endpoint, api, version)
    try:
        async with HttpClient(endpoint.url, headers) as http, asyncio.timeout(LIST_SECONDS):
            request = http.build_request("GET", f"{endpoint.url}/models")
            async with aclosing(await http.send(request)) as response:
                return _names(await response.aread())
    except ProviderError as error:
        said = config.secrets.redact(str(error))[:300]
        if error.kind is ErrorKind.UNREACHABLE:
            cause = f"Cannot reach {endpoint.url} ({said})."
            raise RunHalted(cause, code="provider_unreachable") from None
        # A key that may not list the models may still use them, and then the status is 403.
        if error.status == httpx2.codes.UNAUTHORIZED:
            cause = f"{endpoint.url} {'refused the' if endpoint.key else 'wants a'} key ({said})."
            raise RunHalted(cause, code="key_refused") from None
    except (TimeoutError, httpx2.HTTPError):
        pass
    return []


def _names(page: bytes) -> list[str]:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        listed = json.loads(page)
        entries = listed["data"] if isinstance(listed, dict) else listed
        names = dict.fromkeys(entry["id"] for entry in entries)
        return [name for name in names if name and not _NOT_FOR_CHAT.search(name)]
    return []
