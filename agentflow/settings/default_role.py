"""Which role gets the tasks that name none, where a team limits its tools and does not say."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from agentflow.settings.layers import Layer, combine
from agentflow.settings.schema import Role


def default_role(
    weakest_first: Iterable[Layer], flow: Layer | None = None
) -> tuple[str, Layer] | None:
    """The role and its team's layer. The built-in worker would have tools that the team has not.

    `flow` is the layer of the flow or the team that was picked for this run.
    """
    picked_team = flow if flow and not flow.document.data.get("tasks") else None
    layers = list(weakest_first)
    merged = combine(layers)
    if isinstance(merged.get("attempts"), list):  # Those roles get such tasks.
        return None
    for layer in reversed(layers):
        if layer.get("agent"):
            return None
        roles = {name: Role(**merged["agents"][name]) for name in layer.get("agents", {})}
        workers = _workers(roles, {merged.get("review"), layer.get("review")})
        if not workers or any(role.tools is None for role in workers.values()):
            continue
        writers = [name for name, role in workers.items() if _can_write(role)]
        # Elsewhere, roles that only read are helpers, and leave the changes to other workers.
        if writers or layer is picked_team:
            return [*writers, *workers][0], layer
    return None


def _workers(roles: Mapping[str, Role], reviewers: set[str | None]) -> dict[str, Role]:
    reviewers = reviewers | {role.loop.verify for role in roles.values() if role.loop}
    return {
        name: role
        for name, role in roles.items()
        if name not in reviewers and (role.kind == "builtin" or role.external)
    }


def _can_write(role: Role) -> bool:
    return any(fnmatchcase(tool, name) for tool in ("write", "edit") for name in role.tools or ())
