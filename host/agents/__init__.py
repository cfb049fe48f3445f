"""The agent CLIs that hookfold can stand behind, one folder for each."""
