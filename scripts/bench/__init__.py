"""The benchmark, and the profile of a dispatch."""
