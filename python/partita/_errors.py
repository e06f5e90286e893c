class Error(RuntimeError):
    """Partita refused a model or a call, or could not build or run a program."""

    __module__ = "partita"
