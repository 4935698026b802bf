def view() -> int:
    return 0


def demo() -> int:
    return 0
