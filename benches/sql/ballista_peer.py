"""One of Ballista's processes: `scheduler`, `executor HOST`, or `client DIR`.

The client takes a query and its settings from each line of JSON, and prints one with the outcome.
"""

import json
import sys
import threading
import time
from pathlib import Path

from ballista import BallistaExecutor, BallistaScheduler, BallistaSessionContext


def answer_queries(tables: Path) -> None:
    sessions = {}
    for line in sys.stdin:
        query, settings = json.loads(line)
        key = json.dumps(settings)
        if key not in sessions:
            sessions[key] = BallistaSessionContext("df://127.0.0.1:50050", cluster_config=settings)
            for folder in tables.iterdir():
                sessions[key].register_parquet(folder.name, str(folder))
        began = time.monotonic()
        try:
            batches = sessions[key].sql(query).collect()
        except Exception as error:  # noqa: BLE001 - Ballista raises no narrower kind.
            print(json.dumps({"error": str(error)}), flush=True)
            continue
        seconds = time.monotonic() - began
        rows = [list(row.values()) for batch in batches for row in batch.to_pylist()]
        texts = [["" if cell is None else str(cell) for cell in row] for row in rows]
        print(json.dumps({"seconds": seconds, "rows": texts}), flush=True)


if __name__ == "__main__":
    role, *arguments = sys.argv[1:]
    if role == "client":
        answer_queries(Path(arguments[0]))
        sys.exit()
    if role == "scheduler":
        server = BallistaScheduler(bind_host="0.0.0.0")
    else:
        host = arguments[0]
        server = BallistaExecutor(bind_host=host, scheduler_host=host, concurrent_tasks=1)
    server.start()
    print("started", flush=True)
    threading.Event().wait()
