"""The conformance table: scenarios down, real agent CLIs across, and in each cell what is expected.

| Module | Holds |
|---|---|
| `scenarios/` | The rows. None names a CLI. Each judges by marker files and by what the model received. |
| `clis/` | One file for each CLI: its column, and how to drive it. |
| `table.py` | What a scenario, a run and a cell are, and how a run is played. |
| `world.py` | The temporary home and project in which a run takes place. |
| `page.py` | The table in docs/reference/clis.md. `scripts/dev.py pages` rewrites it. |

`tests/agents/test_conformance.py` compares each cell with what happens. To add a CLI, teach `scripted_cli.py` and
`interactive_cli.py` to start it, and add its file to `clis/`.
"""
