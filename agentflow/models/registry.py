"""The models of one run, with the budget and the rate limits that they share."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from agentflow.core.errors import InputError
from agentflow.core.events import Emit
from agentflow.core.messages import Usage
from agentflow.core.protocols import Middleware, Model
from agentflow.models.budget import RunBudget
from agentflow.models.connection import ModelConnection
from agentflow.models.model import ProviderModel
from agentflow.models.providers import Provider, find_endpoint, parse_name, refuse_misspelt_provider
from agentflow.models.rate_limiter import RateLimiter
from agentflow.models.retired import RetiredModels
from agentflow.settings.config import Config


class ModelRegistry:
    def __init__(
        self,
        config: Config,
        emit: Emit,
        *,
        middleware: Sequence[Middleware] = (),
        budget: RunBudget | None = None,
        limiters: defaultdict[str, RateLimiter] | None = None,
    ) -> None:
        self.config = config
        self._emit = emit
        self._middleware = middleware
        self.budget = budget or RunBudget(config.settings, Usage())
        self._limiters = defaultdict(RateLimiter) if limiters is None else limiters
        self._models: dict[tuple[Provider, tuple[str, ...]], ProviderModel] = {}
        # Clients are slow to import, so they are loaded off the event loop, one at a time.
        self.loader = ThreadPoolExecutor(1, "agentflow-import")

    def get(self, name: str | None = None) -> Model:
        """The named model, or that of the settings. Raise InputError if it cannot be used."""
        choice = parse_name(name or self.config.settings.model)
        if choice not in self._models:
            self._models[choice] = ProviderModel(
                self.connect(*choice), self.config, self._emit, self.budget, self._middleware
            )
        return self._models[choice]

    async def close(self) -> None:
        self.loader.shutdown(wait=False)
        for model in self._models.values():
            for connection in model.connections:
                await connection.close()

    def connect(self, provider: Provider, models: tuple[str, ...]) -> list[ModelConnection]:
        """A connection for each model, in the order to try them. Evals override this to replay."""
        refuse_misspelt_provider(self.config, provider, models[0])
        endpoint = find_endpoint(self.config, provider)
        limiter = self._limiters[endpoint.url]
        retired = RetiredModels(self.config.paths.cache)
        alive = [model for model in models if not retired.holds(endpoint.url, model)]
        connections = [
            ModelConnection(self.config, endpoint, model, limiter, self.loader)
            for model in alive or models
        ]
        for connection in connections:
            _ = connection.headers  # A missing variable must be refused before the run starts.
        if self.config.settings.max_cost is None:
            return connections
        if connections[0].price is None:
            raise InputError(
                f"--max-cost needs the price of {connections[0].name}, which is not known.",
                "Give its input_price and output_price under `models` in the settings, "
                "or use --max-tokens.",
                code="unknown_price",
            )
        return [connection for connection in connections if connection.price]
