"""What a scheduler needs when it runs as a process of its own."""

from kubette.client.election import LeaseOptions
from kubette.scheduler.config.loading import DEFAULT_NAME, SchedulerConfig, seconds


def lease_for(config: SchedulerConfig) -> LeaseOptions:
    """Schedulers of the same pods contend for one Lease, so the default scheduler's is that of upstream's."""
    election, names = config.leader_election, [profile.name for profile in config.profiles]
    return LeaseOptions(
        election.resource_name or ("kube-scheduler" if DEFAULT_NAME in names else names[0]),
        election.resource_namespace,
        lease_seconds=seconds(election.lease_duration),
        renew_deadline=seconds(election.renew_deadline),
        retry_period=seconds(election.retry_period),
    )
