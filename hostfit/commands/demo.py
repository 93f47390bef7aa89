import click


@click.command()
def demo() -> None:
    """Run workloads without and with hostfit, on local control planes."""
    from hostfit.demo import run

    raise SystemExit(run())
