from django.contrib.auth import login, logout
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from webapp.accounts.links import user_of


@login_not_required
@never_cache
def sign_in(request: HttpRequest) -> HttpResponse:
    token = request.GET.get("token")
    if token and (user := user_of(token)):
        login(request, user)
    if request.user.is_authenticated:
        return redirect("runs")
    return render(request, "accounts/sign_in.html", {"refused": bool(token)}, status=403 if token else 200)


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    logout(request)
    return redirect("sign-in")
