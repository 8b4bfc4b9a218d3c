version: 1
backend: engines
strategy: hybrid
nodes:
  - name: big
    id: n1
    hostname: big.example
    address: 192.0.2.1
    role: manager
    availability: active
    state: ready
    platform: linux/x86_64
    labels:
      zone: a
    engine_labels:
      disk: ssd
    plugins:
      log: [journald]
      network: [overlay]
      volume: [local]
    capacity: {cpus: 8, memory: 16G, network: 1Gbit, disk: 400G, disk_io: 400M}
    reservable: {cpus: 7, memory: 15G}
    used: {cpus: 2.5, memory: 4G, network: 60Mbit, disk: 90G, disk_io: 15M}
    sustained: {cpus: 2, memory: 3G}
    outside:
      mean: {cpus: 0.2, memory: 200M}
      deviation: {cpus: 0.1, memory: 10M}
      peak: {cpus: 0.9, memory: 300M}
    generic: {gpu: 2}
    images:
      - web:1
    volumes:
      - shop_data
    missing_paths:
      - /srv
  - name: paused
    role: worker
    availability: pause
    state: ready
    platform: linux/amd64
    capacity: {cpus: 2, memory: 2G}
    reservable: {cpus: 2, memory: 2G}
    used: {cpus: 0.3, memory: 150M}
  - name: lost
    role: worker
    availability: drain
    state: down
    platform: linux/amd64
    capacity: {cpus: 1, memory: 1G}
    reservable: {cpus: 1, memory: 1G}
    used: {cpus: 0, memory: "0"}
    stale: true
services:
  - name: shop_web
    image: web:1
    image_size: 120M
    mode: replicated
    replicas: 5
    finished: 1
    running: {big: 2, paused: 1}
    starting: {big: 1}
    slots: [paused, big, big]
    used: {cpus: 0.3, memory: 150M}
    starting_used: {cpus: 0.1, memory: 20M}
    reserved: {cpus: 0.25, memory: 128M}
    generic: {gpu: 1}
    limits: {cpus: 1, memory: 512M}
    constraints:
      - node.labels.zone == a
    spread:
      - node.labels.rack
    max_per_node: 3
    platforms: [linux/amd64]
    host_ports: [53/udp]
    plugins:
      volume: [local]
    volumes:
      - shop_data
    binds:
      - /srv
    local_data: true
    start_first: true
    local_networks: [shop_default]
    one_shot: true
    updating: true
    history:
      mean: {cpus: 0.4, memory: 160M}
      deviation: {cpus: 0.05, memory: 5M}
      peak: {cpus: 0.8, memory: 190M}
      borrowed: true
    labels:
      swarmplace.apart: ~shop_log
      swarmplace.demand.cpus: "0.5"
  - name: shop_log
    mode: global
  - name: shop_migrate
    mode: replicated-job
    replicas: 1
  - name: shop_prune
    mode: global-job
homes:
  - service: shop_web
    node: big
    volumes: [shop_data]
samples:
  - demand: {cpus: 0.5, memory: 64M}
    require: {reliability: 3}
