"""/openapi.json and /docs. The page loads nothing from outside."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import falcon
import falcon.asgi
import msgspec
from falcon.asgi import Request, Response

from lastro.web import openapi
from lastro.web.routing import Route

_PAGE = b"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Lastro API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="/docs/assets/swagger-ui.css">
<div id="api"></div>
<script src="/docs/assets/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({url: "/openapi.json", dom_id: "#api", validatorUrl: null, deepLinking: true})</script>
</html>
"""


class _Document:
    def __init__(self, media_type: str, render: Callable[[], bytes]) -> None:
        self._media_type = media_type
        self._render = cache(render)

    async def on_get(self, request: Request, response: Response) -> None:
        response.content_type = self._media_type
        response.data = self._render()


def add_to(application: falcon.asgi.App[Request, Response], routes: Sequence[Route]) -> None:
    assets = Path(str(distribution("swagger-ui-py").locate_file("swagger_ui/static")))
    documents = {
        "/openapi.json": _Document(falcon.MEDIA_JSON, lambda: msgspec.json.encode(openapi.document(routes))),
        "/docs": _Document(falcon.MEDIA_HTML, lambda: _PAGE),
        "/docs/assets/swagger-ui.css": _Document("text/css; charset=utf-8", (assets / "swagger-ui.css").read_bytes),
        "/docs/assets/swagger-ui-bundle.js": _Document(
            "text/javascript; charset=utf-8", (assets / "swagger-ui-bundle.js").read_bytes
        ),
    }
    for path, document in documents.items():
        application.add_route(path, document)
