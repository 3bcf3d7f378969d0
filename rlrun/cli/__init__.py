"""Typer commands and Rich output: the only code that prints or exits."""
