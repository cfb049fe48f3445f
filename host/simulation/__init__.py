"""Plays events to a real host whose cores execute nothing.

`playing.py` submits one event, and two commands build on it. `hookfold run` uses `simulator.py`. `hookfold rehearse`
reads recorded traffic (`files.py`), plays it through a configuration (`rehearsal.py`), reduces each event to a verdict
(`verdicts.py`), and counts the verdicts that changed (`report.py`).
"""
