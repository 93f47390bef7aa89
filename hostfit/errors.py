"""The error that ends a command with one line."""

import click


class Problem(click.ClickException):
    """Its message names the cause and the fix."""

    def format_message(self) -> str:
        # Servers and files supply parts of it, and they must not steer the terminal.
        return "".join(char if char.isprintable() else " " for char in self.message)
