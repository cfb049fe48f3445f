"""Long checks of the shell parser: against bash, against shfmt, and on hostile text."""
