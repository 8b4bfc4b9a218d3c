# What a person may write and snapshot never does: defaults, counts, anchors and merges.
x-small: &small
  capacity: {cpus: "2", memory: 2GB}
nodes:
  - <<: *small
    name: small
    count: 2
services:
  - name: web
    running: {small-1: 2}
    reserved: {memory: 128MiB}
    history: {mean: {cpus: 0.5}, deviation: {cpus: 0.1}}
    host_ports: [80]
