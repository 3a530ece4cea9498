"""The `synclm` command: one thin file for each subcommand."""
