"""The routes of signing in, and of the Account and People pages."""

from django.urls import path

from webapp.accounts import views

urlpatterns = [
    path("sign-in/", views.sign_in, name="sign-in"),
    path("sign-out/", views.sign_out, name="sign-out"),
    path("welcome/<int:pk>/", views.set_password, name="set-password"),
    path("account/", views.account, name="account"),
    path("people/", views.everyone, name="people"),
]
