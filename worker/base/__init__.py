"""What the rest of the worker stands on: the meter, the memory accounts and the pipe."""
