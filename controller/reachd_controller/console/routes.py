"""The console's routes, for signing in, pages and forms, with the defences against other sites."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from reachd_controller.api.call_authenticator import CallAuthenticator
from reachd_controller.api.http_bodies import Body
from reachd_controller.api.http_replies import reply_memory
from reachd_controller.api.routes import credentials_of
from reachd_controller.base.cookies import cookie_name
from reachd_controller.base.errors import Code, Refusal
from reachd_controller.console import downloads, form_handlers, rendering
from reachd_controller.console.form_handlers import Notice
from reachd_controller.console.pages import approvals, audit, automation, devices, overview, policy, tasks
from reachd_controller.console.sessions import Sessions
from reachd_controller.console.viewer import Page, Query, Viewer
from reachd_controller.core import json_wire
from reachd_controller.core.context import Core

MAX_FORM_BYTES = 256 * 1024
_MAX_SMALL_FORM_BYTES = 16 * 1024
"""The limit on a form that is read without being admitted: a sign-in, a stop or a halt."""
_URGENT_FORMS = ("stop", "halt")
_MAX_FIELDS = 256
_REFRESH_HEADER = "x-reach-refresh"
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
_PAGES: dict[str, Callable[[Viewer, Query], Awaitable[Page | Response]]] = {
    "": overview.show,
    "pulse": overview.frame_only,
    "approvals": approvals.show,
    "approvals/{id}/arguments": downloads.arguments,
    "tasks": tasks.search,
    "tasks/{id}": tasks.show,
    "tasks/{id}/json": downloads.task,
    "tasks/{id}/files/{number}": downloads.file,
    "devices": devices.search,
    "devices/{name}": devices.show,
    "policy": policy.show,
    "audit": audit.show,
    "automation": automation.show,
}
Handler = Callable[[Request], Awaitable[Response]]


class Console:
    """Serves everything under /console."""

    def __init__(self, core: Core, sessions: Sessions, authenticator: CallAuthenticator) -> None:
        url = urlsplit(core.rulebook.config.http_url or "")
        self._core = core
        self._authenticator = authenticator
        self._sessions = sessions
        self._root = f"{url.path}/console/"
        self._cookie_name = cookie_name(core.store.id)  # A browser does not keep the cookies of two ports apart.
        self._cookie_options: dict[str, Any] = {"path": self._root, "secure": url.scheme == "https", "httponly": True}

    def routes(self) -> list[Route]:
        handlers: list[tuple[str, str, Handler]] = [
            ("GET", "/", self._home),
            ("GET", "/console", self._home),
            ("GET", "/console/login", self._follow_link),
            ("POST", "/console/login", self._sign_in),
            ("POST", "/console/logout", self._sign_out),
            ("GET", "/console/static/{name}", self._static),
            ("POST", "/console/do/{name}", self._submit_form),
            *(("GET", f"/console/{path}", self._page_handler(page)) for path, page in _PAGES.items()),
            ("GET", "/console/{rest:path}", self._page_handler(overview.missing)),
        ]
        return [Route(path, _guarded(handler), methods=[method]) for method, path, handler in handlers]

    async def _home(self, _: Request) -> Response:
        return RedirectResponse(self._root, 303)

    async def _static(self, request: Request) -> Response:
        if (name := request.path_params["name"]) not in _STATIC:
            return Response(status_code=404)
        return Response(files(__package__).joinpath("static", name).read_bytes(), media_type=_STATIC[name])

    async def _follow_link(self, request: Request) -> Response:
        code = request.query_params.get("code")
        if code is None or request.method == "HEAD":
            return self._login_page(request.query_params.get("next", ""))
        try:
            return self._signed_in(await self._sessions.redeem_link(code), "")
        except Refusal as refusal:
            return self._login_page("", refusal)

    async def _sign_in(self, request: Request) -> Response:
        form: Query = {}
        try:
            form = _form(await Body(request, _MAX_SMALL_FORM_BYTES).read())
            credentials = credentials_of(request)._replace(
                token=form.get("token", "").strip().removeprefix("REACH_TOKEN=")
            )
            async with self._authenticator.admit(credentials) as identity:
                return self._signed_in(await self._sessions.begin(identity), form.get("next", ""))
        except Refusal as refusal:
            is_unknown = "REACH_" in refusal.message  # That remedy is for a program.
            reworded = Refusal(refusal.code, "This controller does not know that token.") if is_unknown else refusal
            return self._login_page(form.get("next", ""), reworded)

    def _signed_in(self, secret: str, wanted: str) -> Response:
        """Set the session's cookie, and redirect to `wanted`, which is confined to the console."""
        response = RedirectResponse(self._root + quote(wanted.replace("..", ""), safe="/?=&%+"), 303)
        response.set_cookie(self._cookie_name, secret, samesite="lax", **self._cookie_options)
        return response

    def _login_page(self, wanted: str, refusal: Refusal | None = None) -> Response:
        text = rendering.render("login.html", root=self._root, title="Sign in", wanted=wanted, refusal=refusal)
        return HTMLResponse(text, json_wire.refused(refusal).status if refusal else 200)

    async def _sign_out(self, request: Request) -> Response:
        try:
            async with self._acting(request) as (viewer, _):
                await self._sessions.end(viewer.session)
        except Refusal as refusal:
            return self._login_page("", refusal)
        response = RedirectResponse(f"{self._root}login", 303)
        response.delete_cookie(self._cookie_name, samesite="lax", **self._cookie_options)
        return response

    @asynccontextmanager
    async def _viewing(self, request: Request, form_name: str = "") -> AsyncIterator[Viewer]:
        """Authenticate the session's cookie, and count the call as open while this context lasts."""
        for_stop = form_name == "stop"
        session = await self._sessions.find(request.cookies.get(self._cookie_name, ""), for_stop=for_stop)
        credentials = credentials_of(request, for_stop)._replace(session=session.identity)
        async with self._authenticator.admit(credentials, is_urgent=form_name in _URGENT_FORMS) as identity:
            on_page = request.headers[_REFRESH_HEADER].split() if _REFRESH_HEADER in request.headers else None
            yield Viewer(self._core, session, on_page, reply_memory(request, identity))

    @asynccontextmanager
    async def _acting(self, request: Request, form_name: str = "") -> AsyncIterator[tuple[Viewer, Query]]:
        """Do as `_viewing` does, and also read the posted form and check its CSRF token."""
        async with self._viewing(request, form_name) as viewer, AsyncExitStack() as held:
            if form_name in _URGENT_FORMS:
                form = _form(await Body(request, _MAX_SMALL_FORM_BYTES).read())
            else:
                content, hold = await Body(request, MAX_FORM_BYTES).admit(
                    self._authenticator, viewer.identity.principal
                )
                held.enter_context(hold)
                form = _form(content)
            if not hmac.compare_digest(form.get("form_token", "").encode(), viewer.session.form_token.encode()):
                raise Refusal(Code.POLICY_DENIED, "That form is from another session or site. Reload the page.")
            yield viewer, form

    def _page_handler(self, make: Callable[[Viewer, Query], Awaitable[Page | Response]]) -> Handler:
        """Return the handler of a page. It redirects a visitor who is not signed in to the login page."""

        async def show(request: Request) -> Response:
            query = {name: value.strip() for name, value in {**request.query_params, **request.path_params}.items()}
            try:
                async with self._viewing(request) as viewer:
                    return await self._page(viewer, make, query)
            except Refusal as refusal:
                if refusal.code != Code.UNAUTHENTICATED:
                    return self._login_page("", refusal)
                wanted = request.scope["path"].removeprefix("/console/").removeprefix("pulse")
                wanted += f"?{urlencode(request.query_params)}" if request.query_params else ""
                return RedirectResponse(f"{self._root}login" + (wanted and f"?next={quote(wanted)}"), 303)

        return show

    async def _page(
        self, viewer: Viewer, make: Callable[[Viewer, Query], Awaitable[Page | Response]], query: Query
    ) -> Response:
        status = 200
        try:
            page = await make(viewer, query)
        except Refusal as refusal:
            page, status = Page("refused.html", "Not shown", {"refusal": refusal}), json_wire.refused(refusal).status
        if isinstance(page, Response):
            return page
        frame = {"status": page.content.get("status") or await overview.status_of(viewer), "query": query}
        # In a thread, so that no stop waits for a long page.
        return HTMLResponse(await asyncio.to_thread(self._render, viewer, page, frame), status)

    def _render(self, viewer: Viewer, page: Page, frame: dict[str, Any]) -> str:
        about = {"root": self._root, "viewer": viewer, "title": page.title, "refresh_s": page.refresh_s}
        return rendering.render(page.template, **about, **{**frame, **page.content})

    async def _submit_form(self, request: Request) -> Response:
        name, status = request.path_params["name"], 200
        try:
            async with self._acting(request, name) as (viewer, form):
                notice = await form_handlers.handle(viewer, name, form)
        except Refusal as refusal:
            notice, status = Notice(False, refusal.message, refusal.task_id), json_wire.refused(refusal).status
        return HTMLResponse(rendering.render("notice.html", root=self._root, title="Done", notice=notice), status)


def _guarded(handler: Handler) -> Handler:
    """Wrap a handler, to refuse cross-site POSTs and to add the security headers."""

    async def answer(request: Request) -> Response:
        if request.method == "POST" and request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
            response = Response("A page of another site may not act here.", 403, media_type="text/plain")
        else:
            response = await handler(request)
        for name, value in _SECURITY_HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    return answer


def _form(body: bytes) -> Query:
    try:
        return dict(parse_qsl(body.decode(), errors="strict", max_num_fields=_MAX_FIELDS))
    except ValueError:
        raise Refusal(Code.INVALID_ARGUMENTS, f"A form is UTF-8, with at most {_MAX_FIELDS} fields.") from None
