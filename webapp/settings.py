"""With no environment variables everything is embedded. docs/deployment.md and security.md list them."""

import hashlib
import os
from importlib.resources import files
from pathlib import Path
from typing import Any

import dj_database_url

from rlcore.errors import UserError
from rlcore.system import folders
from webapp.home import open_home
from webapp.public import public_address

_HERE = Path(__file__).parent
HOME, SECRET_KEY = open_home()

DEBUG = False
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]  # `rollscope serve --host` adds to these
ROOT_URLCONF = "webapp.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False

folders.configured()  # a mistake in it is reported at the start, and not at the first form

PUBLIC_URL, _PUBLIC_HOST = public_address()
if PUBLIC_URL:
    ALLOWED_HOSTS.append(_PUBLIC_HOST)
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
# Whoever forges it only makes their own request seem secure, and another site's page cannot send it.
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
if PUBLIC_URL.startswith("https://"):
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_SSL_HOST = PUBLIC_URL.removeprefix("https://")
    SECURE_REDIRECT_EXEMPT = [r"^health/"]  # a container's health check does not go through the proxy
    SECURE_HSTS_SECONDS = 30 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "ninja",
    "webapp.accounts",
    "webapp.api",
    "webapp.scheduler",
    "webapp.notes",
    "webapp.runs",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "webapp.accounts.middleware.ContentSecurityPolicy",
    "servestatic.middleware.ServeStaticMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "webapp.accounts.middleware.Permissions",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_HERE / "templates"],
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "webapp.accounts.access.may",
            ],
            "builtins": [
                "django.contrib.humanize.templatetags.humanize",
                "django.templatetags.static",
                "webapp.pages.filters",
                "webapp.pages.tags",
            ],
        },
    }
]

LOGIN_URL = "sign-in"
_VALIDATORS = "django.contrib.auth.password_validation"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"{_VALIDATORS}.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": f"{_VALIDATORS}.CommonPasswordValidator"},
    {"NAME": f"{_VALIDATORS}.UserAttributeSimilarityValidator"},
]
# Cookies ignore ports, so two dashboards on one host would otherwise sign each other out.
_INSTANCE = hashlib.sha256(str(HOME).encode()).hexdigest()[:8]
SESSION_COOKIE_NAME = f"rollscope_session_{_INSTANCE}"
CSRF_COOKIE_NAME = f"rollscope_csrf_{_INSTANCE}"
DATA_UPLOAD_MAX_NUMBER_FIELDS = 5000  # a form with the most tasks that a run takes

STATIC_URL = "/static/"
STATICFILES_DIRS = [_HERE / "static", ("plotly", str(files("plotly") / "package_data"))]
SERVESTATIC_USE_FINDERS = True
SERVESTATIC_MAX_AGE = 0  # names carry no hash, so browsers ask whether a file has changed

DATABASES: dict[str, Any] = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": HOME / "rollscope.sqlite3",
        # A deferred transaction that reads and then writes fails at once when another is writing.
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 30,
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
        },
    }
}
if _DATABASE_URL := os.environ.get("DATABASE_URL"):
    try:
        DATABASES["default"] = dj_database_url.parse(_DATABASE_URL)
    except ValueError:
        raise UserError(
            "DATABASE_URL is not valid. Write it as postgres://user:password@host:5432/name."
        ) from None

BROKER_URL = f"sqla+sqlite:///{HOME / 'broker.sqlite3'}"
CHANNEL_LAYERS: dict[str, Any] = {"default": {"BACKEND": "channels.layers.InMemoryChannelLayer"}}
if REDIS_URL := os.environ.get("REDIS_URL"):
    BROKER_URL = REDIS_URL
    CHANNEL_LAYERS["default"] = {
        "BACKEND": "channels_redis.core.RedisChannelLayer",
        # channels-redis blocks for 5 seconds at a time, which is also redis-py's default timeout.
        "CONFIG": {
            "hosts": [{"address": REDIS_URL, "socket_timeout": 15}],
            "prefix": f"rollscope-{_INSTANCE}",
        },
    }
BROKER_QUEUE = "rollscope.runs"

# How often an open page's consumer looks for news unasked; 0 is never. The in-memory channel
# layer cannot be rung from a worker's process, so there the timer is all there is.
try:
    POLL_SECONDS = float(os.environ.get("ROLLSCOPE_POLL_SECONDS") or (2 if REDIS_URL else 0.25))
except ValueError:
    raise UserError("ROLLSCOPE_POLL_SECONDS is not a number. Give seconds, as in 0.5, or unset it.") from None

# A GPU on which others' processes hold more than this is given to nobody. A desktop takes far less.
try:
    GPU_FILLED_MIB = int(os.environ.get("ROLLSCOPE_GPU_FILLED_MIB") or 2048)
    if GPU_FILLED_MIB < 0:
        raise ValueError
except ValueError:
    raise UserError(
        "ROLLSCOPE_GPU_FILLED_MIB is not a whole number of mebibytes. Write it as in 4096, or unset it."
    ) from None

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {
            "class": "webapp.logs.RedactingFormatter",
            "format": "%(asctime)s %(message)s",
            "datefmt": "%H:%M:%S",
        }
    },
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {"django": {"level": "ERROR"}, "workers": {"level": "INFO"}},
}
