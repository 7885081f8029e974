"""Name an option in a message, so that users of the command and of Python both recognise it."""


def option(name: str, example: str = "", value: str = "") -> str:
    """Write `--first-year (first_year=)`. `example` follows the flag, and `value` the keyword."""
    flag = f"--{name.replace('_', '-')} {example}".rstrip()
    return f"{flag} ({name}={value})"


def choice(name: str, word: str) -> str:
    """Write `--format npy (format='npy')`."""
    return option(name, word, repr(word))


def switch(name: str) -> str:
    """Write `--resume (resume=True)`."""
    return option(name, value="True")
