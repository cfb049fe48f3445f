"""A host under load, amid bad neighbours, kills and reloads, and the oracle that judges it."""
