"""The page's own files. They hold no data, so they need no token."""

from functools import cache
from pathlib import Path

from fastapi import APIRouter, Request, Response

from slicewise_gateway.dashboard.responses import send
from slicewise_gateway.errors import Refusal

_FOLDER = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)

router = APIRouter()


@router.get("/")
async def page(request: Request) -> Response:
    return await static(request, "index.html")


@router.get("/static/{name:path}")
async def static(request: Request, name: str) -> Response:
    if name not in _files():
        raise Refusal(404, "the dashboard has no such file; reload the page")
    headers = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-cache"}
    return await send(request, _files()[name], _TYPES[Path(name).suffix], headers)


@cache
def _files() -> dict[str, bytes]:
    """Read once, so that no request ever names a path on the disk."""
    found = (path for path in _FOLDER.rglob("*") if path.suffix in _TYPES)
    return {path.relative_to(_FOLDER).as_posix(): path.read_bytes() for path in found}
