"""JAX runs this as it starts. It is outside the package, so that atrous is not even loaded unless it is asked for."""

import os


def initialize() -> None:
    if os.environ.get("ATROUS_JAX"):
        from atrous.jax import hook

        hook.obey_environment()
