"""ASGI middleware, which runs before the request body is read."""
