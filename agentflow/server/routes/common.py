"""What all routes share."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict

from agentflow.server.service import Service
from agentflow.store.runs import StoredRun


class ErrorBody(BaseModel):
    error: str
    cure: str
    code: str


class StrictBody(BaseModel):
    """A field that is not listed is refused, so a request sets no other setting."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


ServiceDep = Annotated[Service, Depends(_service)]


def _run(service: ServiceDep, id: str) -> StoredRun:
    return service.find(id)


RunDep = Annotated[StoredRun, Depends(_run)]


def api_router() -> APIRouter:
    return APIRouter(
        prefix="/api/v1",
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # Only for /openapi.json.
        responses={"4XX": {"model": ErrorBody}},
    )
