"""What the parser knows of particular programs: the files that they use, what they print, and what they run."""
