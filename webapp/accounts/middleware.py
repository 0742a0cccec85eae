"""Applies the rules to every request, and the content security policy to every response."""

from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.utils.deprecation import MiddlewareMixin

from webapp.accounts.rules import PUBLIC, RULES, SELF_CHECKING, administer

POLICY = "; ".join(
    [
        "default-src 'none'",
        "script-src 'self'",
        "style-src 'self' 'unsafe-inline'",  # Plotly writes its own styles into the page
        "img-src 'self' data: blob:",
        "connect-src 'self'",
        "form-action 'self'",
        "base-uri 'none'",
        "frame-ancestors 'none'",
    ]
)


class Permissions(MiddlewareMixin):
    """Checks each request against its route's rule."""

    def process_view(
        self, request: HttpRequest, view: Any, positional: Any, arguments: dict[str, Any]
    ) -> HttpResponseBase | None:
        match, reads = request.resolver_match, request.method in ("GET", "HEAD")
        assert match
        if match.view_name in PUBLIC or match.route.startswith(SELF_CHECKING):
            return None
        if not request.user.is_authenticated:
            return redirect_to_login(request.get_full_path()) if reads else redirect("sign-in")
        to_read, to_write = RULES.get(match.view_name, (administer, administer))
        (to_read if reads else to_write)(request, arguments)
        return None


class ContentSecurityPolicy(MiddlewareMixin):
    """Adds the content security policy to each response."""

    def process_response(self, request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
        response.headers["Content-Security-Policy"] = POLICY
        return response


def refused(request: HttpRequest, exception: PermissionDenied) -> HttpResponse:
    """A page's script, which accepts anything, shows the reason as it is."""
    reason = str(exception) or "You may not do this."
    if "text/html" not in request.headers.get("Accept", ""):
        return HttpResponse(reason, "text/plain; charset=utf-8", status=403)
    return render(request, "403.html", {"reason": reason}, status=403)
