"""Keeps workers alive and loaded.

`pool.py` gives each plugin a `Worker`, by the rule in `placement.py`. A worker (`worker.py`, `life.py`) is a set of
plugins and the jobs for them (`jobs.py`, `queue.py`), and it outlasts its processes. Its `supervisor.py` has each
`process.py` forked from the template (`spawner.py`, `launch.py`). `heartbeat.py` ends one that has stopped answering,
and `blame.py` decides whose fault a loss was.
"""
