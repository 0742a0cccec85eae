from django.urls import path

from webapp.accounts import pages, views

urlpatterns = [
    path("sign-in/", views.sign_in, name="sign-in"),
    path("sign-out/", views.sign_out, name="sign-out"),
    path("welcome/<int:pk>/", views.set_password, name="set-password"),
    path("account/", pages.account, name="account"),
    path("people/", pages.everyone, name="people"),
]
