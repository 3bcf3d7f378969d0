"""The ring of past steps and the choice of rows from it."""
