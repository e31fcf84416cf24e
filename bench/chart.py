"""A bar chart of ratios, as SVG. The scale is logarithmic, so equal ratios look equal."""

import math
from html import escape

LEFT, PER_DECADE, TOP, STEP = 290, 250, 48, 24


def chart(ratios):
    def x(ratio):
        return round(LEFT + PER_DECADE * math.log10(ratio))

    def text(left, top, words, anchor="start"):
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{escape(words)}</text>'

    bottom = TOP + STEP * len(ratios)
    parts = [text(16, 24, "How many times faster mcpdial is than the official Python SDK, on a log scale")]
    for tick in (1, 2, 5, 10, 20, 50):
        parts.append(f'<path d="M{x(tick)} {TOP - 6}V{bottom}" stroke="#ddd"/>')
        parts.append(text(x(tick), bottom + 18, f"{tick}x", "middle"))
    for n, (title, ratio) in enumerate(ratios.items()):
        top, (start, end) = TOP + STEP * n, sorted([LEFT, x(ratio)])
        parts.append(f'<rect x="{start}" y="{top}" width="{end - start}" height="16" fill="#2b6cb0"/>')
        parts += [text(LEFT - 16, top + 13, title, "end"), text(end + 6, top + 13, f"{ratio:.1f}x")]
    size = f'width="800" height="{bottom + 32}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([start, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
