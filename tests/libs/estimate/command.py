import typer
from typer.testing import CliRunner

from slicewise_cli.offline.estimate import estimate


def run_command(*arguments):
    """The standard output of `slicewise estimate`. Its errors are raised."""
    app = typer.Typer()
    app.command()(estimate)
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
