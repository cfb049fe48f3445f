"""Rewrites zsh's own forms as bash's, since an agent's commands run in the user's shell, which on macOS is zsh.

The text is changed with no regard to quoting. That is good enough for a second reading, which only adds commands.
"""

import re

_REWRITES = [
    (r">>!", ">>"),
    (r">!", ">|"),
    (r"(?<![^\s;&|(])=(?=[a-z][\w-]*\s)", ""),
    (r"(?<![^\s;&|(])chdir(?=\s)", "cd"),
    (r"(?<!\|)\|(?=[ \t]*cd\s)", ";"),  # zsh runs a pipe's last command in the shell itself.
]
_HINT = re.compile(r">!|=\(|chdir\s|\|[ \t]*cd\s|(?<![^\s;&|(])=[a-z]")
_ARRAY = re.compile(r"\b(\w++)=\(")
_VARIABLE = re.compile(r"\$(\{)?(\w++)(?:\[(\d{1,4})\])?(?(1)\})")


def as_bash(text: str) -> str:
    """Return bash's way to say what zsh would take this text for. Most texts come back as they are."""
    if not _HINT.search(text):
        return text
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    arrays = set(_ARRAY.findall(text))

    def element(found: re.Match[str]) -> str:
        """In zsh, an array's name stands for all its elements, and the first has the index 1."""
        if found[2] not in arrays:
            return found[0]
        return f"${{{found[2]}[{max(0, int(found[3]) - 1) if found[3] else '@'}]}}"

    return _VARIABLE.sub(element, text)
