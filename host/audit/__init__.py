"""`hookfold audit`: tries the sandbox on this machine, and reports what each plugin may do."""
