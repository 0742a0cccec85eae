"""A built-in tool of one argument that is quick and keeps no state, and so runs in the training process."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rlcore.envs.base import Env, Offer, Provider, Result, Schema, cut


class InlineTool(Provider):
    name: str
    description: str
    argument: str

    @abstractmethod
    def answer(self, text: str) -> Result:
        """It holds up every episode, so its time must be bounded whatever the text is."""

    @classmethod
    def schema(cls) -> Schema:
        properties = {cls.argument: {"type": "string"}}
        parameters = {"type": "object", "properties": properties, "required": [cls.argument]}
        function = {"name": cls.name, "description": cls.description, "parameters": parameters}
        return {"type": "function", "function": function}

    async def start(self) -> Offer:
        return Offer(tools=(self.schema(),))

    def episode(self, seed: int, result_characters: int) -> Env:
        return _Episode(self, result_characters)


@dataclass(frozen=True)
class _Episode(Env):
    tool: InlineTool
    result_characters: int

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Result:
        key = self.tool.argument
        if set(arguments) == {key} and type(arguments[key]) in (str, int, float):
            result = self.tool.answer(str(arguments[key]))
        else:
            result = Result(f"{name} takes one argument, {key}, which is a string.", "arguments")
        return cut(result.text, self.result_characters, result.error)
