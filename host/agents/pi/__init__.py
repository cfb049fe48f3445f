"""pi, which hookfold reaches through an extension."""
