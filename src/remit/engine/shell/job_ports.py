"""Follow the ports that background jobs listen on, and forward them so that the owner's browser can open them."""

from collections.abc import Callable, Sequence

from remit.engine.shell.loopback_and_proxy import Network
from remit.engine.shell.running_command import Job


class JobPorts:
    def __init__(self) -> None:
        self._jobs_by_port: dict[int, Job] = {}

    def of_job(self, job: Job) -> list[int]:
        """Return the ports that the job listened on at the last refresh."""
        return sorted(port for port, listener in self._jobs_by_port.items() if listener is job)

    def urls_of(self, job: Job, network: Network | None) -> list[str]:
        if not job.is_running:
            return []
        forwards = network.forwards if network else {}
        return [f"http://127.0.0.1:{forwards[port][0] if port in forwards else port}" for port in self.of_job(job)]

    def refresh(
        self, running: Sequence[Job], network: Network | None, tell_owner: Callable[[str], None], *, is_trusted: bool
    ) -> None:
        """Forward each new port of the running jobs, and stop forwarding each that has gone."""
        listening: dict[int, Job] = {}
        for job in running:
            listening |= dict.fromkeys(job.process.listening_ports(), job)
        for port in self._jobs_by_port.keys() - listening.keys():
            del self._jobs_by_port[port]
            if network and port in network.forwards:
                network.stop_forwarding(port)
        for port in sorted(listening.keys() - self._jobs_by_port.keys()):
            job = self._jobs_by_port[port] = listening[port]
            owners_port = port
            remark = ""
            if network and job.action.reach == "sandbox":
                # A tainted job does not get to pose as whatever the owner's programs expect on that port.
                owners_port = network.forward(port, same_number=is_trusted)
                if not is_trusted:
                    remark = " (a tainted conversation gets a port that nothing else expects)"
                elif owners_port != port:
                    remark = f" (port {port} is in use on this machine)"
            tell_owner(f"Job {job.number} serves on port {port}. Open http://127.0.0.1:{owners_port}{remark}")

    def clear(self) -> None:
        self._jobs_by_port.clear()
