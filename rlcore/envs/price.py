"""The built-in tool `price`: the price list of the shop in the task `shopping`."""

from zlib import crc32

from rlcore.envs.base import Result
from rlcore.envs.inline import InlineTool

_COLOURS = "red blue green black white yellow brown grey pink purple silver golden"
_GOODS = (
    "lamp chair table desk clock mirror carpet sofa bed stool kettle oven bike helmet tent boat guitar drum "
    "piano camera phone laptop printer radio coat jacket hat bag wallet ring vase bowl plate pillow blanket "
    "ladder hammer drill basket"
)
ITEMS = tuple(f"{colour} {good}" for colour in _COLOURS.split() for good in _GOODS.split())
PRICES = {item: 100 + crc32(item.encode()) % 900 for item in ITEMS}


def look_up(item: str) -> Result:
    """The item's price. Its name may be in the plural."""
    if price := PRICES.get(" ".join(item.lower().split()).removesuffix("s")):
        return Result(str(price))
    return Result("There is no such item.", "exception")


class PriceList(InlineTool):
    name, description, argument = "price", "The price of an item.", "item"

    def answer(self, text: str) -> Result:
        return look_up(text)
