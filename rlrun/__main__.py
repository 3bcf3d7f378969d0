from rlrun.cli.app import app

app(prog_name="rlrun")
