"""No request, however it is damaged, crashes the server or goes unanswered."""

import asyncio
import copy
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.requests import REQUESTS, check_request, server

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@settings(max_examples=600)
@given(st.sampled_from(REQUESTS).map(copy.deepcopy), st.data())
def test_a_request_with_one_member_replaced_or_removed(request_, data):
    holder, key = data.draw(st.sampled_from(list(places(request_))))
    holder[key] = data.draw(VALUES)
    if data.draw(st.integers(0, 4)) == 4:
        del holder[key]

    async def main():
        async with server.running():
            await check_request(json.dumps(request_).encode())

    asyncio.run(main())
