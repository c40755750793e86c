"""The commands that start, end and check a standing cluster: `jsvc up`, `down` and `doctor`."""

import click

from ...schemas.errors import InputError
from .. import terminal
from .common_options import json_option, shared_options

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
    from ..cluster import jobs_api_client, standing

    if join is None:
        note, nodes = standing.up(listen, _PORT if port is None else port, cores, not one_node)
    elif port is None:
        note, nodes = standing.join(join, listen, cores, not one_node)
    else:
        raise InputError("--port is for a head. A machine that joins finds its own ports.")
    if as_json:
        terminal.show_json({"address": note.address, "nodes": len(nodes), "pid": note.pid, "logs": note.folder})
        return
    click.echo(note.address)
    places = [f"cards {node['environment']['CUDA_VISIBLE_DEVICES']}" if node["cards"] else "the CPU" for node in nodes]
    terminal.say(f"{'Up' if note.head else 'Joined'}, with a node on {' and one on '.join(places)}.")
    if note.head:
        terminal.say(
            f"Submit with:  {terminal.program()} submit SPEC --address {note.address}\n"
            f"Other machines need the token in {jobs_api_client.token_source()}"
            + ("." if listen else ", and an SSH tunnel, as only loopback is open.")
        )


@click.command()
@json_option
def down(as_json: bool) -> None:
    """End what `jsvc up` started on this machine. On a head, that stops its jobs."""
    from ..cluster import standing

    ended = standing.down()
    for note in ended:
        terminal.say(f"The cluster at {note.address} is down." if note.head else f"Left {note.address}.")
    if not ended:
        terminal.say("Nothing was up on this machine.")
    if as_json:
        terminal.show_json([{"address": note.address, "head": note.head} for note in ended])


@click.command()
@click.option("--run", is_flag=True, help="Run a tiny model in every way that this machine can, for a bug report.")
@shared_options
def doctor(store: str | None, address: str | None, as_json: bool, run: bool = False) -> None:
    """Check the versions, cards, links, cluster and store."""
    from ..doctor import bug_report, checks
    from ..doctor.finding import Finding

    if not run:
        findings = checks.examine(store, address)
    elif store is None and address is None:
        from ..doctor.engine_paths import try_paths  # It imports torch.

        findings = bug_report.anonymous([*checks.examine_machine(), *try_paths(terminal.say)])
    else:
        raise InputError("--run checks this machine alone. Drop --store and --address, and run it on each node.")
    if as_json:
        terminal.show_json([finding._asdict() for finding in findings])
    elif run:
        click.echo(terminal.printable(bug_report.format_block(findings)))
    else:
        terminal.show_table(Finding._fields, findings)
    click.get_current_context().exit(int(any(finding.is_bad for finding in findings)))


COMMANDS = [up, down, doctor]
