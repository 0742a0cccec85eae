"""The built-in tool `price`: the price list of the shop in the task `shopping`."""

from collections.abc import Mapping
from typing import Any
from zlib import crc32

from rlcore.envs.base import Env, Offer, Provider, Result, Schema, cut

_COLOURS = "red blue green black white yellow brown grey pink purple silver golden"
_GOODS = (
    "lamp chair table desk clock mirror carpet sofa bed stool kettle oven bike helmet tent boat guitar drum "
    "piano camera phone laptop printer radio coat jacket hat bag wallet ring vase bowl plate pillow blanket "
    "ladder hammer drill basket"
)
ITEMS = tuple(f"{colour} {good}" for colour in _COLOURS.split() for good in _GOODS.split())
PRICES = {item: 100 + crc32(item.encode()) % 900 for item in ITEMS}

SCHEMA: Schema = {
    "type": "function",
    "function": {
        "name": "price",
        "description": "The price of an item.",
        "parameters": {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]},
    },
}


def look_up(item: str) -> Result:
    """The item's price. Its name may be in the plural."""
    if price := PRICES.get(" ".join(item.lower().split()).removesuffix("s")):
        return Result(str(price))
    return Result("There is no such item.", "exception")


class PriceList(Provider):
    async def start(self) -> Offer:
        return Offer(tools=(SCHEMA,))

    def episode(self, seed: int, result_characters: int) -> Env:
        return _Episode(result_characters)


class _Episode(Env):
    def __init__(self, result_characters: int) -> None:
        self.result_characters = result_characters

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Result:
        if set(arguments) == {"item"} and isinstance(arguments["item"], str):
            result = look_up(arguments["item"])
        else:
            result = Result("price takes one argument, item, which is a string.", "arguments")
        return cut(result.text, self.result_characters, result.error)
