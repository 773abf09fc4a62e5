"""Makes the engine that the configuration names. Only that one's libraries are imported."""

from reachd_adapters.sandbox.engine import Engine, Owner
from reachd_adapters.sandbox.settings import EngineSettings


def open_engine(settings: EngineSettings, owner: Owner) -> Engine:
    """Return the configured engine. This does no I/O, since an engine that is down now may be up when needed."""
    if settings.kind == "bubblewrap":
        from reachd_adapters.sandbox.bubblewrap.engine import Bubblewrap

        return Bubblewrap(settings, owner)
    if settings.kind == "kubernetes":
        from reachd_adapters.sandbox.kubernetes.engine import Kubernetes

        return Kubernetes(settings, owner)

    from reachd_adapters.sandbox.docker.host import DockerHost
    from reachd_adapters.sandbox.docker.hosts import DockerHosts

    if settings.hosts:
        return DockerHosts(settings.hosts, owner, settings.timeout_s)
    return DockerHost(None, owner, settings.timeout_s)
