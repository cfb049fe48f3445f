"""The child process: it loads plugins, steps and meters their hooks, and folds its links. Internal."""
