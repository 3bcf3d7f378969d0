"""The arguments and options that several commands share."""

from typing import Annotated

import typer

ConfigArgument = Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML file, or a shipped config's name.")]
OverrideArguments = Annotated[list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Settings to change.")]
RunArgument = Annotated[str | None, typer.Argument(metavar="RUN", help="A run folder. Default: the latest.")]
Last = Annotated[bool, typer.Option("--last", help="Use the last weights instead of the best.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout, and nothing else.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show the traceback of any error.")]
