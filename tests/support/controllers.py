"""Runs several controllers on one PostgreSQL store, each through a relay that a test can cut."""

from contextlib import ExitStack

from reachd import Client
from tests.support.relay import Relay
from tests.support.waiting import until


class Controllers(ExitStack):
    """A group of controllers that are configured like `site`.

    The first is the leader, unless others are already running; `beside` is the number of those. Each one reaches the
    store through its `store_relay`. If the site has `keys`, each has a `state` folder of its own.
    """

    def __init__(self, site, server, count=2, beside=0):
        super().__init__()
        self.site, self.all = site, []
        self._server, self._count, self._beside = server, count, beside

    def __enter__(self):
        with ExitStack() as stack:
            for number in range(self._count):
                store_relay = stack.enter_context(Relay.to_port(self._server.port))
                url = self.site.config["store"].replace(f":{self._server.port}/", f":{store_relay.port}/")
                own = {"state": f"state-{number}"} if self.site.config.get("keys") else {}
                self.all.append(each := self.site.another(f"controller-{number}", store=url, **own))
                each.store_relay = store_relay
                stack.callback(lambda each=each: each.process and each.kill())
                each.start()
            self.push(stack.pop_all())
        self.await_all()
        return self

    def __exit__(self, *exception):
        super().__exit__(*exception)
        logs = "\n".join(each.log() for each in self.all)
        print(logs)
        assert "Traceback" not in logs

    def __getitem__(self, index):
        return self.all[index]

    def client(self, *indexes, who="agent", **options):
        addresses = [self.all[index].address for index in indexes or range(self._count)]
        return self.enter_context(Client(addresses, token=self.site.token(who), **options))

    def alive(self):
        return {owner for (owner,) in self.site.sql("SELECT id FROM owners")}

    def await_all(self):
        """Wait until each controller has had a heartbeat since the last one joined, and so knows of the others."""
        until(lambda: len(self.alive()) == self._count + self._beside, 60)
        for _ in range(2):
            ((last_us,),) = self.site.sql("SELECT max(expires_us) FROM owners")
            until(lambda: not self.site.sql("SELECT 1 FROM owners WHERE expires_us <= ?", last_us), 60)  # noqa: B023

    def events(self, name):
        return self.site.sql("SELECT count(*) FROM audit WHERE event = ?", name)[0][0]
