"""The commands that start, end and check a standing cluster."""

import click

from ...schemas.errors import InputError
from .common_options import address_option, json_option, store_option

_PORT = 8265


@click.command()
@click.option("--join", metavar="ADDRESS", help="Add this machine to the cluster that `jsvc up` started there.")
@click.option("--listen", metavar="IP", help="Open to the network, as this address.  [default: loopback alone]")
@click.option("--port", type=click.IntRange(0, 65535), help=f"The head's port; 0 finds a free one.  [default: {_PORT}]")
@click.option("--cores", metavar="N", type=click.IntRange(0), help="For replicas; 0 takes no work.  [default: all]")
@click.option("--one-node", is_flag=True, help="Keep all cards in one node, for a model that needs several bridges.")
@json_option
def up(
    join: str | None, listen: str | None, port: int | None, cores: int | None, one_node: bool, as_json: bool
) -> None:
    """Start a standing cluster, or join one, and print its address."""
    from .. import terminal
    from ..cluster import jobs_api_client, standing

    if join is None:
        started, nodes = standing.up(listen, _PORT if port is None else port, cores, not one_node)
    elif port is None:
        started, nodes = standing.join(join, listen, cores, not one_node)
    else:
        raise InputError("--port is for a head. A machine that joins finds its own ports.")
    if as_json:
        terminal.show_json(
            {"address": started.address, "nodes": len(nodes), "pid": started.pid, "logs": started.folder}
        )
        return
    click.echo(started.address)
    places = [f"cards {node['environment']['CUDA_VISIBLE_DEVICES']}" if node["cards"] else "the CPU" for node in nodes]
    terminal.say(f"{'Up' if started.head else 'Joined'}, with a node on {' and one on '.join(places)}.")
    if started.head:
        terminal.say(
            f"Submit with:  {terminal.program()} submit SPEC --address {started.address}\n"
            f"Other machines need the token in {jobs_api_client.token_source()}"
            + ("." if listen else ", and an SSH tunnel, as only loopback is open.")
        )


@click.command()
@json_option
def down(as_json: bool) -> None:
    """End what `jsvc up` started on this machine. On a head, that stops its jobs."""
    from .. import terminal
    from ..cluster import standing

    ended = standing.down()
    for each in ended:
        terminal.say(f"The cluster at {each.address} is down." if each.head else f"Left {each.address}.")
    if not ended:
        terminal.say("Nothing was up on this machine.")
    if as_json:
        terminal.show_json([{"address": each.address, "head": each.head} for each in ended])


@click.command()
@click.option("--run", is_flag=True, help="Run a tiny model in every way that this machine can, for a bug report.")
@store_option
@address_option
@json_option
def doctor(store: str | None, address: str | None, as_json: bool, run: bool = False) -> None:
    """Check the versions, cards, links, cluster and store."""
    from .. import terminal
    from ..doctor.checks import Finding, examine

    if run:
        if store is not None or address is not None:
            raise InputError("--run checks this machine alone. Drop --store and --address, and run it on each node.")
        click.get_current_context().exit(0 if _run_and_show(as_json) else 1)
    findings = examine(store, address)
    if as_json:
        terminal.show_json([finding._asdict() for finding in findings])
    else:
        terminal.show_table(Finding._fields, findings)
    click.get_current_context().exit(int(any(finding.verdict == "fault" for finding in findings)))


def _run_and_show(as_json: bool) -> bool:
    """Do what `doctor --run` does, and return whether all passed."""
    from .. import terminal
    from ..doctor.bug_report import anonymous, format_block, passed
    from ..doctor.checks import Finding, examine_machine
    from ..doctor.engine_paths import try_paths

    rows = anonymous([*examine_machine(), *try_paths(terminal.say)])
    if as_json:
        terminal.show_json([dict(zip(Finding._fields, row, strict=True)) for row in rows])
    else:
        click.echo(terminal.printable(format_block(rows)))
    return passed(rows)


COMMANDS = [up, down, doctor]
