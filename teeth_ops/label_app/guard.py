"""Stands in front of MONAI Label, which on its own serves every web page and answers bad input with a bare 500."""

import json
import re
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from monailabel.interfaces.exception import ImageNotFoundException, LabelNotFoundException
from monailabel.interfaces.utils.app import app_instance

from teeth_ops.errors import InputError

ROUTES = re.compile(r"/(info|infer|train|datastore|activelearning|session)(/[\w/-]*)?")
LOOPBACK = ("127.0.0.1", "localhost", "::1")
NAMES = ("image", "label", "tag", "id", "label_tag", "session_id")  # parameters that become file names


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


def _plain_names(request: Request) -> dict[str, str]:
    """The query. 3D Slicer names a DICOM volume like "2: Head", and a colon would name a drive on Windows."""
    for key, value in request.query_params.multi_items():
        if key in NAMES and re.search(r"[/\\\0]|^\.", value):
            raise InputError(f"{key}: expected a plain name, found {value!r}")
    return {key: value.replace(":", "_") if key in NAMES else value for key, value in request.query_params.items()}


def _check_session_upload(files: list[Any]) -> None:
    if len(files) != 1 or not str(getattr(files[0], "filename", "")).lower().endswith((".nii", ".nii.gz", ".nrrd")):
        raise InputError("files: expected one NIfTI or NRRD volume for a session, found other files")


def _inference_query(query: dict[str, str]) -> dict[str, str]:
    image = query.get("image") or "none"  # MONAI Label insists on an image, though generating needs none.
    if session := query.get("session_id", ""):
        app = app_instance()
        if app.sessions().get_session(session) is None:  # MONAI Label would take the stored case of this name.
            raise InputError(f"session_id: expected an open session, found {session!r}; load the volume again")
        app.datastore().session_names[session] = image
    return {"image": image, "output": query.get("output", "all"), "session_id": session}


async def _check(request: Request) -> None:
    query = _plain_names(request)
    _, group, task = (*request.url.path.split("/"), "")[:3]
    if request.method == "POST" and group == "train":
        params = _check_params(await request.body())
        app_instance().prepare_training(task or "fine_tune", params if task else params.get("fine_tune", {}))
    elif request.method in ("POST", "PUT") and group in ("infer", "datastore", "session"):
        await request.body()  # Read once here, it is kept for the endpoint.
        async with request.form() as form:
            _check_params(str(form.get("params", "")))
            if group == "session":
                _check_session_upload(form.getlist("files"))
        if group == "infer":
            query = _inference_query(query)
        elif group == "session":
            query = {}  # It could ask to unpack an archive.
            app_instance().cleanup_sessions()
    request.scope["query_string"] = urlencode(query).encode()


def guard(local_only: bool) -> Callable[[Request, Callable[[Request], Awaitable[Response]]], Awaitable[Response]]:
    """The middleware. If `local_only`, it also refuses other host names, which a web page can point at this machine."""

    async def middleware(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        from_a_page = "origin" in request.headers or request.headers.get("sec-fetch-site", "none") != "none"
        if from_a_page or (local_only and request.url.hostname not in LOOPBACK):
            return _refusal(403, "this server answers no web page, and only under its own address")
        if not ROUTES.fullmatch(request.url.path):
            return _refusal(404, "this server offers info, infer, train, datastore, activelearning and session")
        try:
            await _check(request)
            return await call_next(request)
        except InputError as error:
            return _refusal(400, str(error))
        except (ImageNotFoundException, LabelNotFoundException) as error:
            return _refusal(404, error.msg)

    return middleware
