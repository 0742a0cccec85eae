"""Signing in and out, choosing a password, and the Account and People pages."""

from typing import Any, cast

from django import forms
from django.conf import settings
from django.contrib.auth import authenticate, login, logout, update_session_auth_hash
from django.contrib.auth.forms import SetPasswordForm, UsernameField
from django.contrib.auth.models import User
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from rlcore.errors import UserError
from webapp.accounts import people
from webapp.accounts.guesses import TooManyGuesses, guess
from webapp.accounts.links import invited, spend, with_password
from webapp.accounts.models import Token
from webapp.accounts.roles import OWNER, Role, role_of
from webapp.accounts.tokens import make_token
from webapp.runs.models import DELETED


class SignInForm(forms.Form):
    """A name and a password."""

    username = UsernameField(label="Name", max_length=150, widget=forms.TextInput({"autofocus": True}))
    password = forms.CharField(strip=False, widget=forms.PasswordInput({"autocomplete": "current-password"}))


class PasswordForm(SetPasswordForm):
    """A new password, typed twice."""

    def __init__(self, user: User, data: object) -> None:
        super().__init__(user, data, label_suffix="")
        first, again = self.fields["new_password1"], self.fields["new_password2"]
        first.help_text, again.help_text = "At least 10 characters, and not a common password.", ""
        again.label = "New password again"


@never_cache
def sign_in(request: HttpRequest) -> HttpResponse:
    token, form = request.GET.get("token"), SignInForm(request.POST or None, label_suffix="")
    status, wait, refused = 200, None, ""
    if token and request.method == "GET":  # a program that only checks a link sends HEAD
        try:
            login(request, spend(token))
        except UserError as error:
            status, refused = 403, str(error)
    if form.is_valid():
        try:
            if not _by_password(request, **form.cleaned_data):
                form.add_error(None, "The name or the password is wrong, or the account is deactivated.")
        except TooManyGuesses as error:
            form.add_error(None, str(error))
            status, wait = 429, error.seconds
    if request.user.is_authenticated and not form.errors:
        back = request.GET.get("next", "")
        return redirect(back if back[:1] == "/" and url_has_allowed_host_and_scheme(back, None) else "runs")
    context = {
        "refused": refused,
        "form": form,
        "has_passwords": form.is_bound or with_password().exists(),
    }
    response = render(request, "accounts/sign_in.html", context, status=status)
    if wait:
        response["Retry-After"] = wait
    return response


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    logout(request)
    return redirect("sign-in")


@never_cache
def set_password(request: HttpRequest, pk: int) -> HttpResponse:
    """Opening the link does not spend it, since chat programs open links to preview them."""
    if not (person := invited(pk, request.GET.get("token", ""))):
        return render(request, "accounts/set_password.html", status=403)
    form = PasswordForm(person, request.POST or None)
    if form.is_valid():
        login(request, form.save())
        return redirect("runs")
    return render(request, "accounts/set_password.html", {"form": form, "person": person})


def _by_password(request: HttpRequest, username: str, password: str) -> bool:
    name = (
        User.objects.filter(username__iexact=username).values_list("username", flat=True).first() or username
    )

    def try_password() -> User | None:
        if user := authenticate(request, username=name, password=password):
            login(request, user)
        return user

    return guess(request, name, try_password)


class ChangePasswordForm(PasswordForm):
    """A new password, with the present one if there is any."""

    present = forms.CharField(
        label="Present password",
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "current-password"}),
    )
    field_order = ("present",)

    def __init__(self, request: HttpRequest, data: object) -> None:
        super().__init__(cast(User, request.user), data)
        self._request = request
        if not self.user.has_usable_password():  # the owner, who came by a link
            del self.fields["present"]

    def clean_present(self) -> None:
        typed = self.cleaned_data["present"]
        try:
            if not guess(self._request, self.user.username, lambda: self.user.check_password(typed)):
                raise forms.ValidationError("That is not your present password.")
        except TooManyGuesses as error:
            raise forms.ValidationError(str(error)) from None


@never_cache
def account(request: HttpRequest) -> HttpResponse:
    user, action = cast(User, request.user), request.POST.get("action")
    tokens = Token.objects.filter(user=user).order_by("-pk")
    form = ChangePasswordForm(request, request.POST if action == "password" else None)
    context: dict[str, Any] = {
        "form": form,
        "tokens": tokens,
        "role": role_of(user),
        "origin": _origin(request),
    }
    if form.is_valid():
        update_session_auth_hash(request, form.save())
        return redirect(f"{reverse('account')}?changed=password")
    if (revoked := request.POST.get("revoke", "")).isdecimal() and len(revoked) < 19:
        tokens.filter(pk=int(revoked)).delete()
        return redirect("account")
    if action == "token":
        try:
            context["secret"] = make_token(user, request.POST.get("name", ""))
        except UserError as error:
            context["token_error"] = str(error)
    return render(request, "accounts/account.html", context)


@never_cache
def everyone(request: HttpRequest) -> HttpResponse:
    context: dict[str, Any] = {"roles": Role.choices, "fixed": OWNER, "invited_role": Role.MEMBER}
    if request.POST.get("action") == "invite":
        context["invited_role"] = request.POST.get("role")
    if request.method == "POST":
        try:
            if not (linked := _act(request)):
                (user := cast(User, request.user)).refresh_from_db()  # they may have demoted themselves
                return redirect("people" if user.is_superuser else "runs")
            context |= {"linked": linked[0], "link": _origin(request) + linked[1]}
        except UserError as error:
            context["error"] = str(error)
    users = User.objects.annotate(runs=Count("run", filter=~Q(run__status=DELETED)))
    context["people"] = [
        {"account": each, "role": role_of(each), "status": people.status_of(each)}
        for each in users.order_by("-is_active", "username")
    ]
    return render(request, "accounts/people.html", context, status=400 if "error" in context else 200)


def _act(request: HttpRequest) -> tuple[User, str] | None:
    """The person and the path of their link, if it makes one."""
    action, name, role = (request.POST.get(key, "") for key in ("action", "name", "role"))
    if action == "invite":
        return people.invite(name, role)
    person = people.find(name)
    if action == "reset":
        if person == request.user:
            raise UserError("Change your own password on your Account page.")
        return person, people.reset(person)
    if action in ("activate", "deactivate"):
        people.change(person, active=action == "activate")
    else:
        people.change(person, role=role)
    return None


def _origin(request: HttpRequest) -> str:
    return settings.PUBLIC_URL or f"{request.scheme}://{request.get_host()}"
