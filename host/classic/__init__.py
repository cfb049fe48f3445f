"""Command hooks from `settings.json` files, run as the core of `classic.<Name>`."""
