"""/openapi.json and /docs. The page loads nothing from outside."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import msgspec

from lastro.web import openapi
from lastro.web.calls import Call
from lastro.web.raw import RawResponse
from lastro.web.routing import PUBLIC, Route, Routes

_PAGE = b"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Lastro API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="/docs/assets/swagger-ui.css">
<div id="api"></div>
<script src="/docs/assets/swagger-ui-bundle.js"></script>
<script>
SwaggerUIBundle({url: "/openapi.json", dom_id: "#api", validatorUrl: null, tagsSorter: "alpha", docExpansion: "none"})
</script>
</html>
"""


def routes_for(documented: Sequence[Route]) -> Routes:
    routes = Routes("Documentation")

    def serve(path: str, media_type: str, render: Callable[[], bytes]) -> None:
        render = cache(render)

        @routes.get(path, scope=PUBLIC)
        async def get_document(call: Call) -> RawResponse:
            return RawResponse(200, media_type, render())

    assets = Path(str(distribution("swagger-ui-py").locate_file("swagger_ui/static")))
    serve("/openapi.json", "application/json", lambda: msgspec.json.encode(openapi.document(documented)))
    serve("/docs", "text/html; charset=utf-8", lambda: _PAGE)
    for name, media_type in {"swagger-ui.css": "text/css", "swagger-ui-bundle.js": "text/javascript"}.items():
        serve(f"/docs/assets/{name}", f"{media_type}; charset=utf-8", (assets / name).read_bytes)
    return routes
