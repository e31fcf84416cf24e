"""Lets the allocator keep the memory of one large message for the next.

A message is held several times over: as it came, unescaped, as text, and in its answer. glibc gives free memory back to
the system once that is twice the largest block that it has seen freed (mallopt(3)), so every message would start on
fresh pages, which cost more than parsing it does. Freeing one larger block, which is never touched, moves that line.
"""

from functools import cache

LARGE = 64 << 10
# glibc ignores a larger block. It then keeps at most twice this.
MAX_BLOCK = 31 << 20


def expect(size: int) -> None:
    _free_block(min(8 << size.bit_length(), MAX_BLOCK))


@cache
def _free_block(size: int) -> None:
    bytes(size)
