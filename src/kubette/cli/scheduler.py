"""`kubette scheduler`: the scheduler alone, for any cluster."""

from pathlib import Path
from typing import Annotated

import typer

from kubette.cli.common import Verbosity, run_component

DEFAULT_NAME = "kubette"


def command(
    kubeconfig: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The cluster to schedule for. Default: the one that this runs in."),
    ] = None,
    context: Annotated[str | None, typer.Option(metavar="NAME", help="A context of the kubeconfig.")] = None,
    scheduler_name: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"Schedule the pods with this schedulerName. Default: {DEFAULT_NAME}."),
    ] = None,
    scheduler_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A KubeSchedulerConfiguration, whose profiles give the names.")
    ] = None,
    leader_elect: Annotated[
        bool | None, typer.Option(help="Schedule only while holding a Lease. Default: yes, unless the file says no.")
    ] = None,
    verbosity: Verbosity = 0,
) -> None:
    """Schedule pods for any cluster.

    \b
    Examples:
      kubette scheduler --kubeconfig cluster.yaml
      kubette scheduler --kubeconfig cluster.yaml --scheduler-config scheduler.yaml
    """
    from kubette.api.errors import InputError
    from kubette.scheduler.config import default_config, load_config
    from kubette.scheduler.service import start_scheduler
    from kubette.scheduler.standalone import lease_for
    from kubette.telemetry import logs

    if scheduler_config and scheduler_name:
        raise InputError("give --scheduler-name or --scheduler-config, not both: the file's profiles have the names")
    logs.configure(verbosity)
    config = load_config(scheduler_config) if scheduler_config else default_config(scheduler_name or DEFAULT_NAME)
    elects = config.leader_election.leader_elect if leader_elect is None else leader_elect
    run_component(
        "scheduler",
        kubeconfig or (Path(config.kubeconfig) if config.kubeconfig else None),
        lambda client, runtime: start_scheduler(client, runtime, config).ready(),
        lease_for(config) if elects else None,
        context=context,
    )
