# A small, unequal Swarm with some load on it. docs/reference/cluster-file.md lists every key.
version: 1
nodes:
  - name: manager
    role: manager
    labels: {zone: a}
    capacity: {cpus: 2, memory: 4G, network: 1Gbit, disk: 40G}
    used: {cpus: 0.4, memory: 1200M, network: 20Mbit, disk: 11G}
  - name: big
    labels: {zone: a, storage: ssd}
    capacity: {cpus: 8, memory: 16G, network: 1Gbit, disk: 400G, disk_io: 400M}
    used: {cpus: 1.2, memory: 4G, network: 60Mbit, disk: 90G, disk_io: 15M}
  # It runs few tasks, so Swarm would favour it, but one of them is heavy.
  - name: busy
    labels: {zone: b}
    capacity: {cpus: 4, memory: 8G, network: 1Gbit, disk: 100G}
    used: {cpus: 3.5, memory: 6500M, network: 110Mbit, disk: 48G}
  - name: small
    count: 2
    labels: {zone: b}
    capacity: {cpus: 2, memory: 2G, network: 100Mbit, disk: 30G}
    used: {cpus: 0.2, memory: 500M, network: 4Mbit, disk: 7G}

services:
  - name: media_encoder
    running: {busy: 1}
    used: {cpus: 3.2, memory: 5800M}
  - name: blog_web
    running: {big: 2, small-1: 1, small-2: 1}
    used: {cpus: 0.1, memory: 150M}
    reserved: {memory: 128M}
    constraints: [node.role == worker]
  - name: blog_db
    running: {big: 1}
    used: {cpus: 0.6, memory: 2500M}
    reserved: {memory: 2G}
    volumes: [blog_data]
