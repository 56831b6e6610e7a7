"""Stands in front of MONAI Label, which on its own serves every web page and answers bad input with a bare 500."""

import json
import re
from collections.abc import Awaitable, Callable
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from monailabel.interfaces.exception import ImageNotFoundException, LabelNotFoundException
from monailabel.interfaces.utils.app import app_instance

from teeth_ops.errors import InputError

ROUTES = re.compile(r"/(info|infer|train|datastore|activelearning)(/[\w/]*)?")
LOOPBACK = ("127.0.0.1", "localhost", "::1")
NAMES = ("image", "label", "tag", "id", "label_tag")  # parameters that become file names


def _refusal(status: int, reason: str) -> Response:
    return JSONResponse({"detail": reason}, status)


def _check_params(text: bytes | str) -> dict:
    try:
        params = json.loads(text or "{}") or {}
    except ValueError:
        params = None
    if not isinstance(params, dict):
        raise InputError("params: expected a JSON object")
    return params


async def _check(request: Request) -> None:
    for key, value in request.query_params.multi_items():
        if key in NAMES and re.search(r"[/\\:\0]|^\.", value):
            raise InputError(f"{key}: expected a plain name, found {value!r}")
    _, group, task = (*request.url.path.split("/"), "")[:3]
    if request.method == "POST" and group == "train":
        params = _check_params(await request.body())
        app_instance().check_training(task or "fine_tune", params if task else params.get("fine_tune", {}))
    elif request.method in ("POST", "PUT") and group in ("infer", "datastore"):
        await request.body()  # Read once here, it is kept for the endpoint.
        async with request.form() as form:
            _check_params(str(form.get("params", "")))
        if group == "infer":  # MONAI Label insists on an image, though generating needs none.
            query = {
                "image": request.query_params.get("image") or "none",
                "output": request.query_params.get("output", "all"),
            }
            request.scope["query_string"] = urlencode(query).encode()


def guard(local_only: bool) -> Callable[[Request, Callable[[Request], Awaitable[Response]]], Awaitable[Response]]:
    """The middleware. If `local_only`, it also refuses other host names, which a web page can point at this machine."""

    async def middleware(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        from_a_page = "origin" in request.headers or request.headers.get("sec-fetch-site", "none") != "none"
        if from_a_page or (local_only and request.url.hostname not in LOOPBACK):
            return _refusal(403, "this server answers no web page, and only under its own address")
        if not ROUTES.fullmatch(request.url.path):
            return _refusal(404, "this server offers info, infer, train, datastore and activelearning")
        try:
            await _check(request)
            return await call_next(request)
        except InputError as error:
            return _refusal(400, str(error))
        except (ImageNotFoundException, LabelNotFoundException) as error:
            return _refusal(404, error.msg)

    return middleware
