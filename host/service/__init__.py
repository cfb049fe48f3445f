"""The per-user service that stands behind the agent CLIs, so that no event waits for plugins to load.

A message takes these steps:

1. `client.pl`, `client.py` or a CLI's own code posts it to a unix socket. `client.py` starts the service if none runs.
2. `transport.py` puts its pieces together, and `service.py` has the CLI's dialect parse it. If two hooks have
   sent it, `twins.py` finds the second, which goes no further.
3. `handler.py` finds its session (`sessions.py`) and its project's host (`projects.py`).
4. `events.py` raises the event that it stands for. A tool call or a relay goes to `calls/` instead, since it takes
   two messages, between which its chain stays parked.

`connecting.py`, `control.py` and `doctor.py` run outside the service, in the commands. See docs/reference/clis.md.
"""
