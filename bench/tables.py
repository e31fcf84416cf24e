"""Prints Markdown tables."""


def duration(seconds):
    scale, unit = (1e6, "µs") if seconds < 0.9995e-3 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def head(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
