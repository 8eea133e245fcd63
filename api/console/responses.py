"""The three answers that a page can give: HTML, a redirect or a download."""

import orjson
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from sourcekeep.api.operations.calls import Call
from sourcekeep.api.presenters import pages


def root_of(request: Request) -> str:
    """Return the prefix under which a proxy shows the console, such as "/sourcekeep". Without one it is empty."""
    return str(request.scope.get("root_path", ""))


def render(template: str, status: int = 200, *, root: str, **values: object) -> Response:
    """Answer with a template of api/templates/console, which is named without its suffix.

    It must put `root` before each of the console's paths, except in `ui.form`, which does so itself.
    """
    html = pages.render(f"console/{template}.html", {"root": root, **values})
    if isinstance(visit := values.get("visit"), Call):
        html = pages.name_tenant_in_commands(html, visit.tenant)
    return HTMLResponse(html, status)


def redirect(path: str) -> Response:
    """Send the browser to a page, which it then gets even if it had posted a form."""
    return RedirectResponse(path, 303)


def download(content: bytes, file_name: str, media_type: str) -> Response:
    """Answer with a file to save. A browser remembers the file's name, so that must not name a subject."""
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return Response(content, media_type=media_type, headers=headers)


def download_json(data: object, file_name: str) -> Response:
    """Answer with indented JSON to save."""
    content = orjson.dumps(data, option=orjson.OPT_INDENT_2)
    return download(content, file_name, "application/json")
