"""Fills in and posts the new-run form as a browser would."""

from html.parser import HTMLParser

from django.core.files.uploadedfile import SimpleUploadedFile

from rlcore.config import parse_toml, validate

URL = "/runs/new/"


class Controls(HTMLParser):
    """What a browser would submit from a page."""

    def __init__(self, response):
        super().__init__()
        self.values, self.invalid = {}, []
        self.feed(response.text)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.option = attributes if tag == "option" else None
        if "aria-invalid" in attributes:
            self.invalid.append(attributes["name"])
        self.textarea = attributes["name"] if tag == "textarea" else None
        if tag == "select":
            self.select = attributes["name"]
        elif tag == "input" and (
            attributes.get("type") not in ("checkbox", "file") or "checked" in attributes
        ):
            self.values.setdefault(attributes["name"], []).append(attributes.get("value", "on"))

    def handle_endtag(self, tag):
        self.textarea = None

    def handle_data(self, text):
        if getattr(self, "textarea", None):
            self.values[self.textarea] = [text.removeprefix("\n").replace("\n", "\r\n")]
        option, self.option = getattr(self, "option", None), None
        if option is not None and ("selected" in option or self.select not in self.values):
            self.values[self.select] = [option.get("value", text)]


def submit(client, page, action, changes=None):
    return client.post(URL, Controls(page).values | (changes or {}) | {"action": action})


def exported(client, page):
    return validate(parse_toml(submit(client, page, "export").content, "x"))


def imported(client, toml):
    return submit(client, client.get(URL), "import", {"toml": SimpleUploadedFile("mine.toml", toml.encode())})
