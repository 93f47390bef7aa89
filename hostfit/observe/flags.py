"""The flags that `status`, `explain` and `doctor` share. Imports nothing heavy."""

import click

from hostfit import options

OWN_NAMESPACE = "hostfit's namespace. By default the context's, then `hostfit`."

url_flag = click.option(
    "--url", type=options.base_url, metavar="URL", help="Ask the hostfit at this address, not the leader."
)
name_flag = click.option(
    "--name", default="hostfit", metavar="NAME", help="The --name that `serve` was given."
)
limit_flag = click.option(
    "--limit", type=click.IntRange(0), default=50, metavar="N", help="The most rows in a table. 0 shows all."
)
