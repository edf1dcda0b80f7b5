"""The model in PyMC and ArviZ, which are imported only when they are used."""
