"""Reads a model card."""

import yaml
from markdown_it import MarkdownIt


def parse(card):
    _, front, body = card.split("---\n", 2)
    return yaml.safe_load(front), MarkdownIt().parse(body)


def block(tokens, language):
    return next(token.content for token in tokens if token.type == "fence" and token.info == language)
