"""Tools for working on hookfold. Run a module from the checkout's root, as `python -m scripts.shell.fuzz`."""
