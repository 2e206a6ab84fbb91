"""The HTTP API and the `smearscope` command."""
