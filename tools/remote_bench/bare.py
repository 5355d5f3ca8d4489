"""The ceiling: threads that download ranges over kept connections, and drop the bytes."""

import contextlib
import http.client
import threading
import time


def download(server, paths, connections, request_bytes):
    """Returns bytes a second."""
    ranges = [
        (f"/{path.relative_to(server.folder)}", start, min(start + request_bytes, size))
        for path in paths
        for size in [path.stat().st_size]
        for start in range(0, size, request_bytes)
    ]
    remaining, received = iter(ranges), []

    def work():
        buffer = memoryview(bytearray(request_bytes))
        with contextlib.closing(http.client.HTTPConnection(*server.server_address)) as connection:
            for path, start, end in remaining:
                connection.request("GET", path, headers={"Range": f"bytes={start}-{end - 1}"})
                received.append(connection.getresponse().readinto(buffer))

    threads = [threading.Thread(target=work) for _ in range(connections)]
    began = time.perf_counter()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    seconds = time.perf_counter() - began
    if sum(received) != sum(path.stat().st_size for path in paths):
        raise SystemExit("the bare download lost bytes")
    return sum(received) / seconds
