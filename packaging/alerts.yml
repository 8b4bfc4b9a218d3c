# Example rules for Prometheus, which should scrape every agent under the job "swarmplace".
# Each manager exports the whole cluster, so the rules merge their series.
groups:
  - name: swarmplace
    rules:
      - alert: SwarmplaceAgentDown
        expr: up{job="swarmplace"} == 0
        for: 5m
        annotations:
          summary: The agent on {{ $labels.instance }} does not answer. See journalctl -u swarmplace there.
      - alert: SwarmplaceClusterUnreadable
        expr: swarmplace_cluster_up == 0
        for: 5m
        annotations:
          summary: The agent on {{ $labels.instance }} cannot read the cluster. Run swarmplace doctor there.
      - alert: SwarmplaceSampleStale
        expr: min by (node) (swarmplace_node_stale) == 1 and max by (node) (swarmplace_node_ready) == 1
        for: 5m
        annotations:
          summary: Node {{ $labels.node }} sends no load. Run swarmplace doctor on a manager.
      - alert: SwarmplaceNodeOverCeiling
        expr: max by (node, resource) (swarmplace_node_load_ratio) > on (node) group_left max by (node) (swarmplace_node_ceiling_ratio)
        for: 30m
        annotations:
          summary: Node {{ $labels.node }} is over its ceiling on {{ $labels.resource }}. Run swarmplace rebalance.
      - alert: SwarmplaceReplicasUnplaced
        expr: max by (service) (swarmplace_service_unplaced_replicas) > 0
        for: 10m
        annotations:
          summary: Replicas of {{ $labels.service }} wait for a node. Run swarmplace explain {{ $labels.service }}.
      - alert: SwarmplaceReplicasMissing
        expr: max by (service) (swarmplace_service_running_replicas) < max by (service) (swarmplace_service_replicas)
        for: 15m
        annotations:
          summary: Service {{ $labels.service }} runs fewer replicas than it should. Run swarmplace ps.
      - alert: SwarmplaceScalingFallsShort
        expr: max by (service) (swarmplace_service_needed_replicas) > max by (service) (swarmplace_service_replicas)
        for: 15m
        annotations:
          summary: The load of {{ $labels.service }} calls for more replicas than it may have, or has room for. Run swarmplace autoscale.
      - alert: SwarmplaceHoldErased
        expr: max by (service) (swarmplace_service_unheld) == 1
        for: 2m
        annotations:
          summary: A failover would start {{ $labels.service }} without its data. Run swarmplace doctor.
      - alert: SwarmplaceAwayFromData
        expr: max by (service) (swarmplace_service_away_from_data) == 1
        annotations:
          summary: Service {{ $labels.service }} runs on another copy of its data. Run swarmplace doctor.
      - alert: SwarmplaceMovesFail
        expr: sum(increase(swarmplace_moves_total{outcome="failed"}[1h])) > 0
        annotations:
          summary: A move failed. Run swarmplace decisions.
