"""A whole scan from Python, with only the code that protoc generates from the .proto files.

    python -m grpc_tools.protoc -I proto --python_out=. --grpc_python_out=. proto/allot/v1/*.proto
    PYTHONPATH=. python examples/python/scan.py SCAN_ID

Two replicas hold overlapping parts, in which a number is a mark. The initiator prints their sum.
"""

import itertools
import os
import sys
import threading
import time
import uuid
from typing import Any

import grpc
from allot.v1 import coordinator_pb2 as api
from allot.v1 import scan_pb2 as scans
from allot.v1.coordinator_pb2_grpc import CoordinatorStub

PARTS = {"low": range(100), "middle": range(100, 200), "high": range(200, 300)}
HOLDINGS = {"a": ["low", "middle"], "b": ["middle", "high"]}

# Well under the lease, which is renewed between waits.
WAIT_MS = 1000
DEADLINE_SECONDS = 3
PATIENCE_SECONDS = 30


class RefusedError(Exception):
    def __init__(self, error: api.Error) -> None:
        super().__init__(f"{api.ErrorCode.Name(error.code)}: {error.message}")
        self.code = error.code


class Client:
    """One lease. It follows the rules in docs/protocol.md, and gives up if the lease is lost."""

    def __init__(self) -> None:
        endpoints = os.environ.get("ALLOT_ENDPOINTS", "127.0.0.1:7400").split(",")
        self.stubs = itertools.cycle(CoordinatorStub(grpc.insecure_channel(e)) for e in endpoints)
        self.stub = next(self.stubs)
        self.sequence = itertools.count(1)
        opened = self.call(api.Request(open_lease=api.OpenLease(nonce=uuid.uuid4().bytes)))
        self.cluster_id, self.lease = opened.cluster_id, opened.lease.id

    def call(self, request: api.Request) -> api.Response:
        """A request acts once however often it is sent, so any doubt means sending it again."""
        give_up = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < give_up:
            try:
                response: api.Response = self.stub.Call(request, timeout=DEADLINE_SECONDS)
            except grpc.RpcError as error:
                cause = error.details()
            else:
                if not response.HasField("error"):
                    return response
                if response.error.code != api.ERROR_CODE_UNAVAILABLE:
                    raise RefusedError(response.error)
                cause = response.error.message
            self.stub = next(self.stubs)
            time.sleep(0.1)
        raise TimeoutError(f"no coordinator serves: {cause}")

    def send(self, *operations: api.Operation) -> list[api.Outcome]:
        write = api.Write(lease=self.lease, sequence=next(self.sequence), operations=operations)
        return list(self.call(api.Request(cluster_id=self.cluster_id, write=write)).write.outcomes)

    def write(self, **operation: Any) -> api.Outcome:
        [outcome] = self.send(api.Operation(**operation))
        if outcome.HasField("error"):
            raise RefusedError(outcome.error)
        return outcome

    def read(self, **kind: Any) -> api.ReadReply:
        self.send()
        read = api.Read(wait_ms=WAIT_MS, **kind)
        return self.call(api.Request(cluster_id=self.cluster_id, read=read)).read

    def close(self) -> None:
        try:
            self.write(close_lease=api.CloseLease())
        except RefusedError as error:
            # That is the answer to a repeat.
            if error.code != api.ERROR_CODE_LEASE_EXPIRED:
                raise


def announce(client: Client, scan: int, name: str) -> None:
    parts = []
    for part in HOLDINGS[name]:
        marks = len(PARTS[part])
        ranges = [scans.MarkRange(begin=0, end=marks, bytes=8 * marks)]
        parts.append(scans.Part(name=part, marks=marks, ranges=ranges))
    names = scans.NAMES_FILES
    client.write(announce=scans.Announce(scan=scan, replica=name, names=names, parts=parts))


def plan(client: Client, scan: int, name: str) -> dict[int, range]:
    """The numbers in each task that this replica can be granted, by the task's number."""
    tasks: dict[int, range] = {}
    cursor = None
    while True:
        request = scans.GetPlan(scan=scan, replica=name, lease=client.lease, cursor=cursor)
        page = client.read(get_plan=request).plan
        if page.state == scans.SCAN_STATE_GATHERING:
            continue
        for part in page.parts:
            numbers = PARTS[HOLDINGS[name][part.part]]
            tasks |= {
                task.number: numbers[task.marks.begin : task.marks.end] for task in part.tasks
            }
        if not page.HasField("next"):
            return tasks
        cursor = page.next


def serve(scan: int, name: str) -> None:
    client = Client()
    announce(client, scan, name)
    tasks = plan(client, scan, name)
    claim = scans.Claim(scan=scan, replica=name, byte_budget=200)
    while not (claimed := client.write(claim=claim).claimed).done:
        if not claimed.grants:
            client.read(await_work=scans.AwaitWork(scan=scan, replica=name, lease=client.lease))
        for grant in claimed.grants:
            output = str(sum(tasks[grant.task])).encode()
            try:
                client.write(commit=scans.Commit(scan=scan, token=grant.token, output=output))
            except RefusedError as error:
                # Another replica has won the task.
                if error.code != api.ERROR_CODE_STALE_TOKEN:
                    raise
    client.close()


def collect(client: Client, scan: int) -> list[bytes]:
    """Returns only once the scan is done. A failed or cancelled one raises."""
    outputs: list[bytes] = []
    while True:
        page = client.read(collect=scans.Collect(scan=scan, cursor=len(outputs))).commits
        outputs += [commit.output for commit in page.commits]
        if page.done:
            return outputs


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: scan.py SCAN_ID")
    client = Client()
    start = scans.StartScan(id=sys.argv[1], replicas=len(HOLDINGS), task_marks=10, stall_ms=30_000)
    scan = client.write(start_scan=start).started.scan
    replicas = [threading.Thread(target=serve, args=(scan, name)) for name in HOLDINGS]
    for replica in replicas:
        replica.start()
    outputs = collect(client, scan)
    print(f"{len(outputs)} tasks, sum {sum(map(int, outputs))}")
    client.close()


if __name__ == "__main__":
    main()
