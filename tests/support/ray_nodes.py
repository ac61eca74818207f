"""A Ray cluster of two nodes on loopback. Prints where it is, and lives until its input closes."""

import json
import sys

from tuned.fleet import local

local.keep_to_loopback()

from ray.cluster_utils import Cluster  # noqa: E402

small = {"num_cpus": 1, "object_store_memory": 80 * 2**20, "node_ip_address": "127.0.0.1"}
with local.quiet_home() as home, local.environment(home):
    cluster = Cluster()
    try:
        cluster.add_node(include_dashboard=False, **small)
        raylet = cluster.add_node(**small).all_processes["raylet"][0].process.pid
        print(json.dumps({"address": cluster.address, "second_raylet": raylet}), flush=True)
        sys.stdin.read()
    finally:
        cluster.shutdown()
