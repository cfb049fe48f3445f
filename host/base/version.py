"""hookfold's version, as a constant. To ask the installed metadata would slow the opening of every host."""

VERSION = "0.3.0"
