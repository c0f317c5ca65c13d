"""The routes for clouds, and for the secrets that they hand out."""

from fastapi import APIRouter, Request, Response

from ..events import Json
from .bodies import Results
from .cloud import Clouds, Comparison, Purchase
from .wire import Limit, Offset, Wait, answer, document_of, key_of, operations_of, takes

router = APIRouter()
BODIES = (Comparison, Purchase)


@router.get("/api/connections", response_model=Json)
async def connections(request: Request) -> Response:
    """CB-Spider's connections, each with its provider and region."""
    found = await Clouds(operations_of(request)).connections()
    return answer({"connections": [one._asdict() for one in found]})


@router.post("/api/cloud/compare", response_model=Json, openapi_extra=takes(Comparison))
async def compare(request: Request) -> Response:
    """The cheapest specs of a size, in each of some regions."""
    asked = await document_of(request, Comparison)
    return answer(await Clouds(operations_of(request)).compare(asked))


@router.post("/api/provisions", response_model=Results, openapi_extra=takes(Purchase))
async def provision(request: Request, wait: Wait = 0) -> Response:
    """Provision a VM, as a mission. `approve` approves its plan unseen."""
    asked = await document_of(request, Purchase)
    return answer(await Clouds(operations_of(request)).provision(asked, wait, key_of(request)))


@router.get("/api/provisions", response_model=Json)
async def provisions(request: Request, limit: Limit = 100, offset: Offset = 0) -> Response:
    """Every provisioning, newest first, with what it made, removed and left."""
    return answer(await Clouds(operations_of(request)).provisions(limit, offset))


@router.get("/api/secrets/{handle}", response_model=dict[str, str])
async def secret(request: Request, handle: str) -> Response:
    """The secret behind a handle."""
    value = (await operations_of(request).secret(handle)).decode(errors="replace")
    return answer({"value": value}, headers={"Cache-Control": "no-store"})
