"""A stand-in for the model, over the SDK's client."""


class Model:
    def __init__(self, client):
        self.client = client

    async def call(self, tool, **arguments):
        return await self._text(tool, arguments, is_error=False)

    async def refused(self, tool, **arguments):
        return await self._text(tool, arguments, is_error=True)

    async def _text(self, tool, arguments, is_error):
        result = await self.client.call_tool(tool, arguments)
        (content,) = result.content
        assert bool(result.is_error) == is_error, content.text
        return content.text
