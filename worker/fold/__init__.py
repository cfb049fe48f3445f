"""Runs the links of a segment, each one wrapped around the next.

Read `segment.py` first, for the whole and its scheduling. Then `link.py` has the rule for one link, `stepping.py`
drives one hook's coroutine, `run.py` holds the state that they share, and `calls.py` has what a hook can await.
`api.py` and `next.py` are the two objects that a hook is handed.
"""
