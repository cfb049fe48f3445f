"""Undo: keeps what tool calls change in a project, and puts it back. `store.py` has the store's format.

`undo@builtin` decides what to watch for each call, and `api/undo.py` brings that here. All in this folder blocks,
and runs with the store's lock held.

    versions.py     A file's state, and a change of it.
    objects.py      The files' contents, in a git directory of our own.
    store.py        One project's store: its lock, its list of calls, and its bounds.
    snapshot.py     The whole project as it was last seen, for calls that may change anything.
    named.py        The paths that a call names, wherever in the project they are.
    journal.py      Gives each change to a call.
    losses.py       Finds what a call destroyed of which the project's git has no copy.
    restoring.py    Puts changes back.

Paths are bytes, relative to the project's root.
"""
