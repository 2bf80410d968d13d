"""A network that can be cut, and disks that can be filled."""

import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress

from kafka_retry.embedded import EmbeddedKafka
from kafka_retry.embedded.broker import free_port

_HOST = "127.0.0.1"
_DISK = "12g"


class KafkaWithALink(EmbeddedKafka):
    """Clients of `linked_servers` reach each broker through a proxy that can be cut off."""

    def __init__(self, **options):
        super().__init__(**options)
        self.link_is_up = threading.Event()
        self.link_is_up.set()
        self._proxies = [socket.create_server((_HOST, 0)) for _ in self._ports]
        self._behind = [free_port() for _ in self._ports]
        self.linked_servers = ",".join(f"{_HOST}:{p.getsockname()[1]}" for p in self._proxies)
        for proxy, port in zip(self._proxies, self._behind, strict=True):
            threading.Thread(target=self._accept, args=(proxy, port), daemon=True).start()

    def __exit__(self, *error):
        for proxy in self._proxies:
            proxy.shutdown(socket.SHUT_RDWR)
            proxy.close()
        super().__exit__(*error)

    def _node_properties(self, n, controllers):
        properties = super()._node_properties(n, controllers)
        properties["listeners"] += f",LINK://{_HOST}:{self._behind[n]}"
        properties["advertised.listeners"] += f",LINK://{self.linked_servers.split(',')[n]}"
        protocols = (f"{name}:PLAINTEXT" for name in ("PLAINTEXT", "CONTROLLER", "LINK"))
        return properties | {"listener.security.protocol.map": ",".join(protocols)}

    def _accept(self, proxy, port):
        with suppress(OSError):
            while True:
                client, _ = proxy.accept()
                threading.Thread(target=self._serve, args=(client, port), daemon=True).start()

    def _serve(self, client, port):
        with client, suppress(OSError), socket.create_connection((_HOST, port)) as broker:
            back = threading.Thread(target=self._pass_on, args=(broker, client), daemon=True)
            back.start()
            self._pass_on(client, broker)
            back.join()

    def _pass_on(self, source, target):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(65536)) and self.link_is_up.wait():
                target.sendall(data)
        with suppress(OSError):
            self.link_is_up.wait()
            target.shutdown(socket.SHUT_RDWR)


@contextmanager
def own_disk(folder):
    """A file system in memory, which only root may make."""
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={_DISK}", "faults", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def full(folder):
    """It shrinks to little more than it holds, and a thread takes up whatever is or comes free."""

    def resize(size):
        return subprocess.run(["mount", "-o", f"remount,size={size}", folder], check=True)

    def fill():
        with (folder / "filler").open("ab", buffering=0) as filler:
            while not over.wait(0.01):
                with suppress(OSError):
                    while filler.write(bytes(4096)):
                        pass

    with ExitStack() as stack:
        resize(shutil.disk_usage(folder).used + 32 * 2**20)
        stack.callback(resize, _DISK)
        stack.callback((folder / "filler").unlink)
        over, filling = threading.Event(), threading.Thread(target=fill)
        filling.start()
        stack.callback(filling.join)
        stack.callback(over.set)
        yield
