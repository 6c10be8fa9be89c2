"""How what earlier releases stored becomes what is stored today."""
