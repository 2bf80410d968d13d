"""Real database servers, each in a temporary folder and on a free loopback port."""

import glob
import os
import shutil
import signal
import subprocess
import tempfile
import uuid

from kafka_retry.core.errors import Unavailable
from kafka_retry.db.database import connect, transaction
from kafka_retry.embedded.broker import free_port
from tests.support.waiting import until


class _Server:
    user = None  # to run as, since neither server runs as root
    crash = signal.SIGKILL

    @classmethod
    def program(cls, name):
        folders = [os.environ["PATH"], "/usr/sbin", *glob.glob("/usr/lib/postgresql/*/bin")]
        return shutil.which(name, path=os.pathsep.join(folders))

    def __enter__(self):
        self.folder, self.port = tempfile.mkdtemp(prefix="kafka-retry-db-"), free_port()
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
