# Run by `promtool test rules`. Two managers export each node, and one node is over its ceiling.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'swarmplace_node_load_ratio{instance="a",node="hot",resource="cpu"}', values: 0.9x40}
      - {series: 'swarmplace_node_load_ratio{instance="b",node="hot",resource="cpu"}', values: 0.9x40}
      - {series: 'swarmplace_node_load_ratio{instance="a",node="cool",resource="cpu"}', values: 0.7x40}
      - {series: 'swarmplace_node_ceiling_ratio{instance="a",node="hot"}', values: 0.8x40}
      - {series: 'swarmplace_node_ceiling_ratio{instance="b",node="hot"}', values: 0.8x40}
      - {series: 'swarmplace_node_ceiling_ratio{instance="a",node="cool"}', values: 0.8x40}
    alert_rule_test:
      - {eval_time: 20m, alertname: SwarmplaceNodeOverCeiling, exp_alerts: []}
      - eval_time: 35m
        alertname: SwarmplaceNodeOverCeiling
        exp_alerts:
          - exp_labels: {node: hot, resource: cpu}
            exp_annotations: {summary: Node hot is over its ceiling on cpu. Run swarmplace rebalance.}
  - interval: 1m
    input_series:
      - {series: 'swarmplace_service_replicas{service="web"}', values: 8x30}
      - {series: 'swarmplace_service_running_replicas{service="web"}', values: 7x30}
      - {series: 'swarmplace_service_needed_replicas{service="web"}', values: 12x30}
      - {series: 'swarmplace_service_replicas{service="calm"}', values: 2x30}
      - {series: 'swarmplace_service_running_replicas{service="calm"}', values: 2x30}
      - {series: 'swarmplace_service_needed_replicas{service="calm"}', values: 1x30}
    alert_rule_test:
      - alertname: SwarmplaceReplicasMissing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {service: web}
            exp_annotations: {summary: Service web runs fewer replicas than it should. Run swarmplace ps.}
      - alertname: SwarmplaceScalingFallsShort
        eval_time: 20m
        exp_alerts:
          - exp_labels: {service: web}
            exp_annotations: {summary: "The load of web calls for more replicas than it may have, or has room for. Run swarmplace autoscale."}
