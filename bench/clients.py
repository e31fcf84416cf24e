"""The Python clients, each with its default settings, and the operations that are timed on them."""

import functools


def new_client(library, target, *, blocking=False, **handlers):
    """`handlers` are `elicit` and `log`, for the operations that need them."""
    is_url = isinstance(target, str)
    if library == "mcpdial":
        from mcpdial import AsyncClient, Client, Stdio

        options = {"on_elicitation": handlers.get("elicit"), "on_log": handlers.get("log")}
        return (Client if blocking else AsyncClient)(target if is_url else Stdio(*target), **options)
    if library == "fastmcp":
        from fastmcp import Client
        from fastmcp.client.transports import StdioTransport

        return Client(target if is_url else StdioTransport(target[0], target[1:], keep_alive=False))
    from mcp import Client, StdioServerParameters

    if not is_url:
        target = StdioServerParameters(command=target[0], args=target[1:])
    elif target.endswith("/old"):
        from mcp.client.sse import sse_client

        target = sse_client(target)
    return Client(target, elicitation_callback=handlers.get("elicit"), logging_callback=handlers.get("log"))


class Operation:
    """`run(client, n)` makes a call, which may need awaiting, and `is_right(result, n)` checks its answer."""

    def __init__(self, library, name, size):
        self._is_ours, self._size, self._count = library == "mcpdial", size, 0
        self.handlers = {}
        self.run, self.is_right = getattr(self, f"_{name}")()

    def _handler(self, function):
        """The official SDK takes async handlers only."""

        async def as_async(*arguments):
            return function(*arguments)

        return function if self._is_ours else as_async

    def _tally(self, *_):
        self._count += 1

    def _all_came(self, result, n):
        count, self._count = self._count, 0
        return count == self._size

    def _call(self, tool, **arguments):
        return lambda client, n: client.call_tool(tool, arguments)

    def _small(self):
        return (
            lambda client, n: client.call_tool("double", {"n": n % 100}),
            lambda result, n: result.content[0].text == str(n % 100 * 2),
        )

    def _sum(self):
        return self._call("get-sum", a=2, b=3), lambda result, n: "5" in result.content[0].text

    def _list(self):
        def is_right(listed, n):  # reads the fields, which mcpdial would otherwise never unpack
            read = [(tool.name, tool.description, tool.input_schema) for tool in getattr(listed, "tools", listed)]
            return len(read) == self._size

        return lambda client, n: client.list_tools(), is_right

    def _rows(self):
        last = self._size - 1
        return self._call(
            "rows", rows=self._size
        ), lambda result, n: result.structured_content["rows"][-1]["id"] == last

    def _text(self, word="text"):
        return self._call("make", **{word: self._size}), lambda result, n: len(result.content[0].text) == self._size

    _prose = functools.partialmethod(_text, "prose")
    _unicode = functools.partialmethod(_text, "unicode")

    def _arguments(self):
        rows = [{"id": n, "name": f'The "{n}th"\ncafé', "score": n / 7, "note": None} for n in range(self._size)]
        return self._call("make", n=1, rows=rows), lambda result, n: result.content[0].text == "2"

    def _ask(self):
        answer = {"action": "accept", "content": {}}
        if not self._is_ours:
            from mcp.types import ElicitResult

            answer = ElicitResult(**answer)
        self.handlers["elicit"] = self._handler(lambda *_: answer)
        return self._call("make", ask=1), lambda result, n: result.content[0].text == "2"

    def _steps(self):
        callback = {"on_progress" if self._is_ours else "progress_callback": self._handler(self._tally)}
        return lambda client, n: client.call_tool("make", {"steps": self._size}, **callback), self._all_came

    def _logs(self):
        self.handlers["log"] = self._handler(self._tally)
        return self._call("make", logs=self._size), self._all_came

    def _blob(self):
        return (
            lambda client, n: client.read_resource(f"bench://blob/{self._size}"),
            lambda result, n: len(result.contents[0].blob) == (self._size + 2) // 3 * 4,
        )

    def _pages(self):
        async def every_page(client):
            page = await client.list_resources()
            resources = list(page.resources)
            while page.next_cursor is not None:
                page = await client.list_resources(cursor=page.next_cursor)
                resources += page.resources
            return resources

        return (
            lambda client, n: client.list_resources() if self._is_ours else every_page(client),
            lambda resources, n: len([(each.uri, each.name) for each in resources]) == self._size,
        )
