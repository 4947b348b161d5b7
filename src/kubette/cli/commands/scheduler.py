"""`kubette scheduler`: the scheduler alone, for any cluster."""

from pathlib import Path

import click

from kubette.cli.common import context_flag, kubeconfig_flag, run_component
from kubette.cli.groups import path_option
from kubette.cli.observing import component_flags, log_flags
from kubette.cluster.wiring.observing import Observing

DEFAULT_NAME = "kubette"


@click.command()
@kubeconfig_flag
@context_flag
@click.option(
    "--scheduler-name", metavar="NAME", help=f"Schedule the pods with this schedulerName. Default: {DEFAULT_NAME}."
)
@path_option("--scheduler-config", help="A KubeSchedulerConfiguration, whose profiles give the names.")
@click.option(
    "--leader-elect/--no-leader-elect",
    default=None,
    help="Schedule only while holding a Lease. Default: yes, unless the file says no.",
)
@component_flags
@log_flags
def command(
    kubeconfig: Path | None,
    context: str | None,
    scheduler_name: str | None,
    scheduler_config: Path | None,
    leader_elect: bool | None,
    observing: Observing,
) -> None:
    """Schedule pods for any cluster.

    \b
    Examples:
      kubette scheduler --kubeconfig cluster.yaml
      kubette scheduler --kubeconfig cluster.yaml --scheduler-config scheduler.yaml
    """
    from kubette.api.errors import InputError
    from kubette.scheduler.config.loading import default_config, lease_for, load_config
    from kubette.scheduler.service import start_scheduler

    if scheduler_config and scheduler_name:
        raise InputError("give --scheduler-name or --scheduler-config, not both: the file's profiles have the names")
    config = load_config(scheduler_config) if scheduler_config else default_config(scheduler_name or DEFAULT_NAME)
    elects = config.leader_election.leader_elect if leader_elect is None else leader_elect
    run_component(
        "scheduler",
        kubeconfig or (Path(config.kubeconfig) if config.kubeconfig else None),
        lambda client, scope: start_scheduler(client, scope, config).ready(),
        lease_for(config) if elects else None,
        context=context,
        observing=observing,
    )
