"""server-filesystem keeps the roots that it was last given, and two hosts of one user reach it through a gateway."""

from concurrent.futures import ThreadPoolExecutor

from mcpdial import Stdio
from tests import peers
from tests.gateway.served import front_fixture  # noqa: F401
from tests.support import LEGACY, STATELESS


def test_each_host_writes_in_its_own_folder(front, tmp_path):
    served = front(Stdio(*peers.node_program("server-filesystem")), team=True)

    def work(version):
        (folder := tmp_path / version).mkdir()
        for number in range(5):
            clients[version].call_tool("write_file", {"path": f"{number}.txt", "content": version}).raise_for_error()
        return [each.read_text() for each in folder.iterdir()]

    clients = {each: served.client(each, "ann", roots=[tmp_path / each]) for each in (STATELESS, LEGACY)}
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(work, clients)) == [[each] * 5 for each in clients]
    assert str(tmp_path) not in served.client(user="bob").call_tool("list_allowed_directories").text
