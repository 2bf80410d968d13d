"""Real database servers, each in a temporary folder and on a free loopback port."""

import glob
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

from kafka_retry.core.errors import Unavailable
from kafka_retry.db.database import connect, transaction
from kafka_retry.embedded.broker import free_port
from tests.support.waiting import until


class _Server:
    user = None  # to run as, since neither server runs as root
    crash = signal.SIGKILL
    parent = None  # of its folder

    @classmethod
    def program(cls, name):
        folders = [os.environ["PATH"], "/usr/sbin", *glob.glob("/usr/lib/postgresql/*/bin")]
        return shutil.which(name, path=os.pathsep.join(folders))

    def __enter__(self):
        self.folder = tempfile.mkdtemp(prefix="kafka-retry-db-", dir=self.parent)
        self.port = free_port()
        self._options = {"cwd": self.folder, "stdout": subprocess.DEVNULL, "stderr": -2}
        if os.geteuid() == 0:
            shutil.chown(self.folder, self.user)
            self._options["user"] = self.user
        subprocess.run(self.create_command(), check=True, **self._options)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        self.process = subprocess.Popen(self.serve_command(), **self._options)
        until(self._answers)

    def stop(self):
        self.process.send_signal(self.crash)
        self.process.wait()

    def new_database(self):
        name = f"d{uuid.uuid4().hex[:10]}"
        self._execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _answers(self):
        try:
            self._execute("SELECT 1")
        except Unavailable:
            return False
        return True

    def _execute(self, statement):
        engine = connect(self.url())
        with transaction(engine.execution_options(isolation_level="AUTOCOMMIT")) as connection:
            connection.exec_driver_sql(statement)
        engine.dispose()


class PostgreSQL(_Server):
    user = "postgres"
    crash = signal.SIGQUIT  # which also ends its children

    @classmethod
    def installed(cls):
        return cls.program("initdb")

    def create_command(self):
        return [self.program("initdb"), "-NA", "trust", "-U", "postgres", "-E", "UTF8", "data"]

    def serve_command(self):
        address = "-h", "127.0.0.1", "-p", str(self.port), "-k", ""
        memory = "-c", "shared_buffers=512MB", "-c", "max_wal_size=4GB"
        return [self.program("postgres"), "-D", "data", *address, *memory]

    def url(self, name="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"


class MariaDB(_Server):
    user = "mysql"

    @classmethod
    def installed(cls):
        return cls.program("mariadbd")

    def create_command(self):
        options = f"--datadir={self.folder}/data", "--auth-root-authentication-method=normal"
        return [self.program("mariadb-install-db"), "--no-defaults", *options]

    def serve_command(self):
        places = f"--datadir={self.folder}/data", f"--socket={self.folder}/socket"
        address = "--bind-address=127.0.0.1", f"--port={self.port}"
        return [self.program("mariadbd"), "--no-defaults", *places, *address]

    def url(self, name="mysql"):
        return f"mysql://root@127.0.0.1:{self.port}/{name}"


class MySQL(MariaDB):
    user = "root"  # since it may be installed where only root can read

    @classmethod
    def installed(cls):
        """MariaDB has a program of the same name."""
        found = filter(None, (shutil.which("mysqld", path=folder) for folder in os.get_exec_path()))
        versions = {path: subprocess.check_output([path, "--version"]) for path in found}
        return next((path for path, text in versions.items() if b"MariaDB" not in text), None)

    def create_command(self):
        return [*self.serve_command(), "--initialize-insecure"]

    def serve_command(self):
        as_root = ["--user=root"] * (os.geteuid() == 0)
        return [self.installed(), *super().serve_command()[1:], "--mysqlx=OFF", *as_root]


class PgBouncer(_Server):
    """In transaction mode, in front of a PostgreSQL server, with few connections to it."""

    user = "postgres"

    def __init__(self, behind):
        self._behind = behind

    @classmethod
    def installed(cls):
        return cls.program("pgbouncer")

    def create_command(self):
        Path(self.folder, "users").write_text('"postgres" ""')
        Path(self.folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._behind.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 3\nserver_round_robin = 1\n"
        )
        return ["true"]

    def serve_command(self):
        return [self.installed(), "pgbouncer.ini"]

    url = PostgreSQL.url
